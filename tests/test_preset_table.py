from experiments import preset_table


def test_the_documented_presets_are_those_of_the_code():
    assert preset_table.PATH.read_text(encoding="utf-8") == preset_table.format_page()
