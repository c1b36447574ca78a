from html.parser import HTMLParser

from concord_registry.signatures.card import describe

MARKUP = '--><b>"x"</b><script>$^$</script>'


class Page(HTMLParser):
    """What a browser would make of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.ids, self.links, self.text = [], [], [], ""
        self.feed(str(html))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.ids += [value for name, value in attributes if name == "id"]
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += f" {data}"


def signature_of(registry, ref):
    return registry._context.load(ref)[1].signature


def resized(registry, ref, count):
    """Give a version's signature and card, as if it had this many features."""
    signature = signature_of(registry, ref)
    weights = {f"feature-{i}": (-1) ** i / (i + 1) for i in range(count)}
    panel = signature.panel.model_copy(update={"features": list(weights)})
    signature = signature.model_copy(update={"panel": panel, "weights": weights})
    return signature, registry.show(ref) | describe(signature)
