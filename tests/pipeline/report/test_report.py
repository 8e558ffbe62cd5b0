import pytest

from tests.helpers.chromium import choose, texts
from tests.helpers.custom_demo import LABELLED, as_custom
from tests.helpers.project import ablate, hoipipe, sets

HOSTILE = "</script><script>document.title='run'</script>=1+1|_%"


def test_a_runs_report(trained, browser):
    ablate(trained, f'[variants.plain]\n[variants."{HOSTILE}"]\nregroup.method = "none"')
    trained("report", "--out", trained.folder / "report.html")
    browser.get((trained.folder / "report.html").as_uri())
    assert f"{trained.scores()['summary']['role_s1_24']:.2f} mAP" in texts(browser, "h1")[0]
    assert HOSTILE in texts(browser, ".study td")
    assert len(texts(browser, "#losses polyline")) == 2

    assert texts(browser, "dd") == [
        "demo (folder data), split test: 8 images",
        "trained on this dataset: the spatial head, on features of colours",
        "annotated",
    ]
    for tick in map(float, texts(browser, ".tick")):
        assert float(f"{tick:.2g}") == tick

    choose(browser, "gallery-kind", "correct")
    choose(browser, "gallery-class", "hold-obj")
    after = texts(browser, ".claim")
    assert after
    assert all(line.startswith("✓ hold-obj") for line in after)
    assert len(texts(browser, "#cards .pair.right")) == len(texts(browser, "#cards .pair"))
    for name, drawn in (("show-skeleton", "#cards .bone"), ("show-parts", "#cards .part")):
        assert not texts(browser, drawn)
        browser.find_element("id", name).click()
        assert texts(browser, drawn)
    browser.find_element("id", "show-before").click()
    assert texts(browser, ".claim") not in ([], after)


def test_a_report_from_labels_and_predictions_alone(shared, tmp_path, browser):
    options = "--dataset", "hicodet", "--root", shared / "datasets/hicodet", "--cache", tmp_path
    hoipipe(
        "report",
        *options,
        "--predictions",
        shared / "reference/hicodet-test.parquet",
        "--out",
        tmp_path / "r.html",
    )
    assert (tmp_path / "r.html").stat().st_size < 25e6
    browser.get((tmp_path / "r.html").as_uri())
    assert len(texts(browser, "#class-table tbody tr")) == 600
    assert len(texts(browser, "#class-table .rare")) == 138
    assert not texts(browser, "#gallery input")
    gains = list(map(float, texts(browser, "#errors td:nth-child(3)")))
    assert gains == sorted(gains, reverse=True)
    widths = [bar.size["width"] for bar in browser.find_elements("css selector", "#errors .bar")]
    assert widths == pytest.approx([widths[0] * gain / gains[0] for gain in gains], abs=1.5)

    choose(browser, "gallery-kind", "wrong verb")
    choose(browser, "gallery-class", "lie_on chair")
    assert texts(browser, ".claim")[0] == "✗ lie_on chair · 0.57 · wrong verb"
    assert texts(browser, ".truth")[0] == "labelled: sit_on chair"
    assert (
        len(texts(browser, "#cards .pair.wrong")) == len(texts(browser, "#cards .pair.label")) == 1
    )

    heading = browser.find_element("css selector", "#class-table th:nth-child(4)")
    for falling in (False, True):
        heading.click()
        scores = list(map(float, texts(browser, "#class-table td:nth-child(4)")))
        assert scores == sorted(scores, reverse=falling)
    browser.find_element("id", "search").send_keys("sit on b")
    assert {"sit_on bed", "sit_on bench"} < set(
        names := texts(browser, "#class-table td:first-child")
    )
    assert all(name.startswith("sit_on b") for name in names)
    browser.find_element("css selector", "#class-table tbody tr").click()
    assert len(texts(browser, "#curve polyline")) == 2


def test_names_stay_text(untrained, tmp_path, browser):
    custom, file = as_custom(untrained, tmp_path / "custom"), "<img src=x onerror=alert(1)>.png"
    image = sorted((untrained.root / "images/val2014").iterdir())[0]
    image.rename(image.with_name(file))
    for path in custom.root.glob("*.csv"):
        path.write_bytes(
            path.read_bytes()
            .replace(b"hold", HOSTILE.encode())
            .replace(image.name.encode(), file.encode())
        )
    custom("report", *sets(*LABELLED, "extract.backbone=none"), "--out", tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    assert f"{HOSTILE} cup" in texts(browser, "#class-table td")
    assert f"val2014/{file}" in texts(browser, "figcaption span")
    assert browser.title == "hoipipe report: custom (folder data), test"
    assert not texts(browser, "#show-skeleton")  # the run has no poses
