from hoipipe.pipeline.cli.main import COMMANDS
from tests.helpers.project import hoipipe


def test_the_headline_comes_first_and_the_classes_last(trained):
    text = trained("evaluate", "--per-class").stdout
    assert text.startswith(f"Score: {trained.scores()['summary']['role_s1_24']:.2f} mAP out of 100")
    assert text.index("mean recall") < text.index("average precision") < text.index("hold-obj")


def test_every_command_and_option_has_its_whole_help():
    assert "..." not in hoipipe("--help").stdout.partition("Commands:")[2]
    for command in COMMANDS:
        options = [option for option in command.params if option.param_type_name == "option"]
        assert [option.name for option in options if not option.help] == [], command.name
