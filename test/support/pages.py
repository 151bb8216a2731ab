"""Reading the pages of `evaluate` and `review` as a browser would."""

import base64
from html.parser import HTMLParser

HOSTILE = '<script>alert(1)</script>"><img src=x onerror=alert(2)> {{ 7*7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        """The attributes of each tag of one kind."""
        return [attributes for tag, attributes in self.tags if tag == wanted]

    def embedded(self, kind):
        """The content of each embedded file of one media type."""
        prefix = f"data:{kind};base64,"
        sources = (attributes.get("src", "") for _, attributes in self.tags)
        return [base64.b64decode(s.removeprefix(prefix)) for s in sources if s.startswith(prefix)]

    def fetches(self):
        """What it would load from elsewhere."""
        sources = (attributes["src"] for _, attributes in self.tags if "src" in attributes)
        return [source for source in sources if not source.startswith("data:")]
