"""Reads the status page without a browser."""

import html
import re


def headline(agent):
    """Of a running agent, as its tab shows it."""
    return title_of(agent.get("/")[1])


def title_of(page):
    return html.unescape(re.search("<title>(.*?) · ", page)[1])


def words_of(page):
    """Those of its main part."""
    return " ".join(
        html.unescape(re.sub("<[^>]*>", "", page.partition("<main")[2].partition("</main>")[0])).split()
    )


def keys_of(page, tag="li"):
    return [html.unescape(each) for each in re.findall(f'<{tag} [^>]*data-key="([^"]*)"', page)]
