import json

from support import tiny
from support.servers import cli


def test_a_plan_has_a_line_for_each_instruction_under_its_layer():
    plan = tiny.compile_mlp(layer_name="first\nforged").plan
    lines = str(plan).splitlines()
    assert lines[:2] == [
        "link lan, independent rows",
        "input 0 'x': float32[1, 8], fraction 48, within [-1, 1]",
    ]
    assert "# first\\nforged (MatMul)" in lines
    body = [line for line in lines if line.startswith("  ")]
    assert len(body) == len(plan.instructions)
    assert body[0] == f"  r0: 8 x {plan.registers[0].ring} = input(position=0)"
    assert body[-1].startswith("  reveal(r")


def test_inspect_shows_the_plan(mlp_bundle, mlp_program):
    assert cli("inspect", mlp_bundle, "--plan").stdout == f"{mlp_program.plan}\n"
    shown = json.loads(cli("inspect", mlp_bundle, "--plan", "--json").stdout)
    assert shown["plan"] == str(mlp_program.plan) and shown["nodes"]
