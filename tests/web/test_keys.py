"""Asking for an API key, and forgetting it."""

from playwright.sync_api import expect

from f5serve.gateway.keys import Keys
from tests.web.helpers import CLIP, WORDS, button, choose, edit, field, save


def enter(page, key):
    page.get_by_label("This server needs an API key").fill(key)
    button(page, "Use key").click()


def test_a_key_is_asked_for_plainly_and_can_be_changed(visit):
    page = visit(keys=Keys("ann:first-secret,bob:second-secret"))
    alert, prompt = page.get_by_role("alert"), page.get_by_label("This server needs an API key")
    expect(prompt).to_be_focused()
    button(page, "Speak").click()
    expect(prompt).to_be_focused()
    expect(alert).to_have_count(0)
    expect(button(page, "Forget key")).to_be_hidden()

    enter(page, "wrong")
    expect(alert).to_contain_text("not valid")
    enter(page, "first-secret")
    expect(page.get_by_role("radio", name="john")).to_be_visible()
    expect(alert).to_have_count(0)
    field(page, "Transcript").fill(WORDS)
    choose(page, CLIP)
    save(page, "Private")
    edit(page)

    button(page, "Forget key").click()
    expect(prompt).to_be_focused()
    expect(prompt).to_have_value("")
    expect(page.get_by_role("radio")).to_have_count(0)
    expect(field(page, "Name")).to_have_value("")
    assert "first-secret" not in page.evaluate("JSON.stringify(sessionStorage)")
    enter(page, "second-secret")
    expect(page.get_by_role("radio")).to_have_count(2)


def test_a_key_works_where_the_browser_forbids_storage(visit):
    forbid = (
        "Object.defineProperty(window, 'sessionStorage', { get() { throw new DOMException('', 'SecurityError'); } })"
    )
    page = visit(keys=Keys("open-sesame"), prepare=lambda page: page.add_init_script(forbid))
    enter(page, "open-sesame")
    expect(page.get_by_role("radio", name="john")).to_be_checked()
