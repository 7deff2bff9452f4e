"""TencentPretrain's 18 objectives. Each is a short definition over the shared `components`."""

from shardkit.builders._recipes.objectives.columns import Cls, ClsMlm, Mt, Prefixlm
from shardkit.builders._recipes.objectives.denoising import Bart, Gsg
from shardkit.builders._recipes.objectives.documents import T5, Bilm, Lm, Mlm
from shardkit.builders._recipes.objectives.pairs import Albert, Bert
from shardkit.builders._recipes.objectives.speech import S2t
from shardkit.builders._recipes.objectives.vision import Beit, ClipObjective, Dalle, Vilt, Vit

RECIPES = (
    Bert,
    Albert,
    Mlm,
    Lm,
    Bilm,
    Mt,
    T5,
    Gsg,
    Bart,
    Cls,
    Prefixlm,
    ClsMlm,
    Vit,
    Vilt,
    ClipObjective,
    Beit,
    Dalle,
    S2t,
)
