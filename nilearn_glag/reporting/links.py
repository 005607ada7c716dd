"""Links from a rendered report to the files beside it. They can be replaced without drawing the figures again."""

import html
import re
from collections.abc import Mapping
from urllib.parse import quote

# The template escapes users' text, so that cannot match.
PAGE_LINKS = re.compile(r'(<nav class="pages">).*?(</nav>)')
SUBJECT_LINK = re.compile(r'<a data-subject="([^"]*)"[^>]*>')


def insert_links(page: str, pages: Mapping[str, str], subjects: Mapping[str, str] | None = None) -> str:
    """Link ``pages`` by label, and ``subjects`` by participant ID. The values are relative POSIX paths."""
    anchors = "".join(f'<a href="{quote(path)}">{html.escape(label)}</a>' for label, path in pages.items())

    def link_subject(match: re.Match[str]) -> str:
        path = (subjects or {}).get(html.unescape(match[1]))
        return f'<a data-subject="{match[1]}"' + (f' href="{quote(path)}">' if path else ">")

    return SUBJECT_LINK.sub(link_subject, PAGE_LINKS.sub(lambda match: match[1] + anchors + match[2], page))
