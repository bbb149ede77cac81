"""Read back report pages and figures."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np


class Page(HTMLParser):
    """`text` is what a reader sees, and `plots` has the texts inside each plot, by its title."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.plots = [], "", {}
        self.feed(markup)

    def handle_starttag(self, name, pairs):
        attributes = dict(pairs)
        self.tags.append((name, attributes))
        self.text += " " * (name != "span")
        if name == "img":
            drawing = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
            assert not re.search(rb'href="(?!#|data:)|<script', drawing)
            words = ElementTree.fromstring(drawing).iterfind(".//{*}text")
            self.plots[attributes["alt"]] = ["".join(each.itertext()) for each in words]

    def handle_data(self, text):
        self.text += text * (not self.tags or self.tags[-1][0] != "style")

    def check_is_inert(self):
        assert not {name for name, _ in self.tags} & {"script", "link", "iframe", "object", "embed", "form", "base"}
        places = {f"#{attributes['id']}" for _, attributes in self.tags if "id" in attributes}
        for _, attributes in self.tags:
            assert not any(key.startswith("on") for key in attributes)
            assert "href" not in attributes or attributes["href"] in places


def reported(found, folder):
    path = folder / "report.html"
    found.report(path)
    markup = path.read_text(encoding="utf-8")
    assert "url(" not in markup.partition("<body")[0]
    page = Page(markup)
    page.check_is_inert()
    page.size = path.stat().st_size
    return page


def panel(figure, title):
    (axes,) = (axes for axes in figure.axes if title in axes.get_title("left"))
    return axes


def line(axes, label):
    (found,) = (each for each in axes.lines if each.get_label() == label)
    return np.asarray(found.get_xdata(), float), np.asarray(found.get_ydata(), float)
