from obliq.runtime.report.page import render_page
from support import tiny


def test_predicted_costs_are_those_of_a_run(mlp_program):
    stats, report = mlp_program.run(tiny.rows()).stats, mlp_program.report().to_dict()
    totals, replies = report["totals"], mlp_program.plan.schedule.replies.bytes
    assert sum(node["offline_bytes"] for node in report["nodes"]) == totals["offline_bytes"]
    assert totals["offline_bytes"] - replies == totals["later_offline_bytes"] == stats.offline.bytes
    assert 0 < replies < stats.setup.bytes
    assert sum(node["online_bytes"] for node in report["nodes"]) == stats.online.bytes
    assert report["totals"]["rounds"] == stats.online.rounds
    assert all(node["offline_bytes"] >= 0 <= node["online_bytes"] for node in report["nodes"])


def test_layers_name_their_protocols(mlp_program):
    report = mlp_program.report()
    nodes = {node.name: node for node in report.nodes}
    assert "vole" in nodes["first"].protocol
    assert "millionaires" in nodes["relu"].protocol
    assert 0 < nodes["relu"].rounds <= report.totals.rounds
    for words in ("relu", "total", "Largest error of 'y'", "input 'x'", report.fingerprint):
        assert words in str(report)


def test_names_stay_text():
    report = tiny.compile_mlp(layer_name="<script>\x1b[2J").report()
    page = render_page(report, "<img src=x>")
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<img", "\x1b", "://"))
    assert "<script>\\x1b[2J" in str(report)
