from pathlib import Path

from obliq.converters.documentation import operators_page


def test_the_page_of_operators_is_current():
    page = Path(__file__).parents[2] / "docs/reference/operators.md"
    assert page.read_text() == operators_page(), "generate it again; its third line says how"
