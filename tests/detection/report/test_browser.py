"""The page in a browser, from a file, with nothing beside it."""

from teamdetr.detection.report import write_report


def test_the_page_stands_alone_shows_names_as_text_and_answers_clicks(
    page, make_model, data, tmp_path, names, file_stem
):
    written = write_report(make_model("team-nano"), data, tmp_path / "report", device="cpu")
    page.goto(written.rename(tmp_path / "alone.html").as_uri())

    def of_all(selector, expression):
        return page.eval_on_selector_all(selector, f"all => all.map(one => {expression})")

    def column(number):
        return page.locator(f"#scores tbody td:nth-child({number})").all_text_contents()

    addresses = of_all("[src], [href]", "(one.getAttribute('src') ?? one.getAttribute('href')).slice(0, 5)")
    assert all(address == "data:" or address.startswith("#") for address in addresses)
    assert all(of_all("a", "document.getElementById(one.hash.slice(1)) !== null"))
    assert of_all("img", "one.naturalWidth > 300") == [True] * 9
    assert min(of_all(".picture", "one.offsetHeight")) > 100
    assert of_all("html", "one.scrollWidth - one.clientWidth") == [0]
    assert all(of_all("figure", "/[.:] ?$/.test(one.querySelector('figcaption').firstChild.data)"))

    assert sorted(column(1)) == sorted(names)
    assert all(note.startswith(file_stem) for note in of_all(".note", "one.textContent"))
    tips = of_all(".picture title", "one.textContent")
    assert all(any(tip.startswith(name) for tip in tips) for name in names)
    assert page.locator("script").count() == 1

    page.get_by_role("button", name="Objects").dblclick()
    objects = [int(text) for text in column(2)]
    assert objects == sorted(objects, reverse=True) != sorted(objects)
    page.locator(".picture").first.click()
    assert page.locator("dialog[open] > *").bounding_box()["width"] > 1000
