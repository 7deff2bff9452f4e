"""Messages that several commands share."""

import re

import pytest
from click.testing import CliRunner

from shardkit import ShardkitError
from shardkit._cli import main
from shardkit._extras import require
from tests.support.datasets import numbered


def test_a_missing_extra_is_never_installed_by_the_bare_name():
    with pytest.raises(ShardkitError, match="needs the 'ray' extra") as raised:
        require("no_such_module", "ray")
    advised = re.findall(r"pip install '([^']*)'", str(raised.value))
    assert advised == ["CHECKOUT_OR_WHEEL[ray]", "shardkit[ray] @ git+URL"]


@pytest.mark.parametrize("command", ["inputs", "rows"])
@pytest.mark.parametrize(("out", "why"), [("s3://bucket/a.csv", "is an address"), ("a.xlsx", "ends in .parquet")])
def test_a_table_goes_to_a_local_file_of_a_known_kind(tmp_path, command, out, why):
    numbered(tmp_path / "data", 2)
    result = CliRunner().invoke(main, [command, str(tmp_path / "data"), "-o", out])
    assert result.exit_code and why in result.output
