from shardkit._cli import main

main(prog_name="shardkit")
