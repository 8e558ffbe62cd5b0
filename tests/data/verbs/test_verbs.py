import pytest

from hoipipe import HoipipeError
from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.data.verbs.phrasing import action_phrase, object_phrase, wording_of, wordings_of
from hoipipe.data.verbs.verb_lists import read_verbs

OBJECTS = ("person", "horse", "couch")


def entries(verbs):
    return {(verb, name) for verb, _, name in read_verbs(verbs, OBJECTS).triples}


def test_an_entry_is_for_any_object_or_for_one():
    any_object = {("Sit on", name) for name in (*OBJECTS, "helmet", "")}
    named = {("feed", "horse"), ("feed", "couch"), ("wear", "helmet"), ("dance", "")}
    given = " Sit on ,feed: Horse,,FEED:sofa,wear:helmet,dance:None,sit_on:horse"
    assert entries(given) == entries(given.split(",")) == any_object | named


def test_the_benchmarks_go_by_name():
    assert read_verbs("vcoco", OBJECTS) == vcoco_vocabulary()
    assert read_verbs(" HicoDet", OBJECTS) == hico_vocabulary()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_as_people_save_it(tmp_path, encoding, ending):
    path = tmp_path / "my verbs"
    lines = ["préparer:horse ", "", "=1+1 then:couch"]
    path.write_bytes(ending.join(lines).encode(encoding))
    assert entries(path) == entries(str(path)) == {("préparer", "horse"), ("=1+1 then", "couch")}


@pytest.mark.parametrize(
    ("verbs", "cause"),
    [
        ("", "the list is empty"),
        (" , ", "the list is empty"),
        ([], "the list is empty"),
        ("feed:", "'feed:' is no entry"),
        (":horse", "is no entry"),
        ("_", "is no entry"),
        ("a:b:c", "is no entry"),
        ("wash\x1b[2J", "is not text"),
        ("caf\udce9", "is not text"),
        ("wash " * 10_000, "the limit is 200"),
        ([f"verb {number}" for number in range(5001)], "the limit is 5,000"),
        ("verbs.txt", "verbs.txt: no such file"),
        ("verbs.lst", "verbs.lst: no such file"),
        ("lists/verbs", "lists/verbs: no such file"),
        ("# only a note", "the list is empty"),
        ("vcoco,clap", "'vcoco' .* whole list"),
        (7, "must be text"),
        (["wash", None], "must be text"),
    ],
    ids=lambda value: str(value)[:12].encode("ascii", "replace").decode().replace("\x1b", ""),
)
def test_a_bad_list_gets_its_cause(verbs, cause):
    with pytest.raises(HoipipeError, match=cause):
        read_verbs(verbs, OBJECTS)


@pytest.mark.parametrize(
    "text",
    [
        "hold;ride",
        "ride, hold",
        "ride\nhold",
        "ride\N{FULLWIDTH COMMA}hold",
        "# notes, and more\nride  # as in feed:horse\nhold,#wash",
    ],
)
def test_separators_and_comments_mean_the_same_in_text_a_list_and_a_file(tmp_path, text):
    path = tmp_path / "verbs.txt"
    path.write_text(text, "utf-8")
    assert entries(text) == entries([text]) == entries(path) == entries(["hold", "ride"])


def test_a_bare_word_is_a_verb_though_a_file_has_its_name(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").write_text("wash")
    assert entries("run") == entries(["run"])
    assert "./run" in caplog.text
    assert entries("./run") == entries(["wash"])


def test_a_verb_among_others_may_have_a_slash():
    assert entries("hold,turn on/off") == entries(["hold", "turn on/off"])


def test_a_bad_file_is_named_with_its_line(tmp_path):
    path = tmp_path / "verbs.txt"
    for content, cause in (
        (b"wash\n\nfeed:\n", "verbs.txt, line 3"),
        ("wash".encode("utf-16"), "verbs.txt: .* UTF-8"),
        (b"\n", "verbs.txt: the list is empty"),
        (b"wash\n" * 3_000_000, "10 MB at most"),
    ):
        path.write_bytes(content)
        with pytest.raises(HoipipeError, match=cause):
            read_verbs(path, OBJECTS)


@pytest.mark.parametrize(
    ("verb", "role", "expected"),
    [
        ("sit", "instr", "sitting on"),
        ("Talk_On", "obj", "talking on"),
        ("cut", "instr", "cutting with"),
        ("ride", "obj", "riding"),
        ("tie", "obj", "tying"),
        ("swing", "obj", "swinging"),
        ("open", "obj", "opening"),
        ("washing", "obj", "washing"),
        ("pre\u0301parer", "obj", "préparer"),
    ],
)
def test_a_verb_becomes_a_caption(verb, role, expected):
    assert action_phrase(wording_of(verb, role)) == f"a photo of a person {expected}"


@pytest.mark.parametrize(
    "forms",
    [
        "control controlling, unplug unplugging, reset resetting, rewrap rewrapping",
        "admit admitting, refer referring, program programming, quit quitting, yap yapping",
        "visit visiting, enter entering, render rendering, reckon reckoning, relax relaxing",
        "untie untying, ollie ollieing, see seeing, canoe canoeing, singe singeing, be being",
        "picnic picnicking, sync syncing, ski skiing, row rowing, argue arguing",
    ],
)
def test_the_ing_form_is_right_english(forms):
    for verb, participle in map(str.split, forms.split(",")):
        assert action_phrase(verb) == f"a photo of a person {participle}"


@pytest.mark.parametrize(
    "captions",
    [
        "a horse, a bus, a wine glass, a lens, a unicycle, a ukulele, a ewe, a pair of scissors",
        "an apple, an umbrella, an hourglass, an x-ray, an suv",
        "skis, scissors, safety glasses, broccoli, orange juice",
    ],
)
def test_an_object_gets_the_article_that_it_needs(captions):
    for caption in captions.split(", "):
        name = caption.removeprefix("a ").removeprefix("an ")
        assert object_phrase(name) == object_phrase(caption) == f"a photo of {caption}"
        assert action_phrase("hold", name) == f"a photo of a person holding {caption}"


def test_no_rewording_is_another_verb_of_the_dataset():
    """Or a zero-shot split's unseen verb would be taught under another one's labels."""
    wordings = wordings_of(hico_vocabulary())
    assert {first for first, *_ in wordings}.isdisjoint(
        other for _, *others in wordings for other in others
    )
