"""How the gateway sizes a request before it is sent."""

import base64
import io
import random

import pytest
from pypdf import PdfWriter

from threadgoal.gateway.anchors import Anchors
from threadgoal.pricing.sizes import PER_IMAGE, PER_LINKED_FILE, PER_PAGE

PICTURE = base64.b64encode(random.Random(0).randbytes(600_000)).decode()
CODE = "if (A[0] != 0x1F) { B += 2; }\n" * 300


def pdf(pages):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return base64.b64encode(file.getvalue()).decode()


def said(*contents):
    return {"messages": [{"role": "user", "content": content} for content in contents]}


def source(media_type, data):
    return {"source": {"type": "base64", "media_type": media_type, "data": data}}


IMAGES = [
    {"type": "image", **source("image/png", PICTURE)},
    {"type": "tool_result", "content": [{"type": "image", **source("image/png", PICTURE)}]},
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
    {"type": "input_image", "file_id": "file-1"},
    {"inlineData": {"mimeType": "image/png", "data": PICTURE}},
]
DOCUMENTS = [
    {"type": "document", **source("application/pdf", pdf(3))},
    {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{pdf(3)}"}},
    {"type": "input_file", "file_data": pdf(3)},
    {"inline_data": {"mime_type": "application/pdf", "data": pdf(3)}},
]
LINKS = [
    {"type": "document", "source": {"type": "url", "url": "report.pdf"}},
    {"type": "input_file", "file_id": "file-1"},
    {"fileData": {"fileUri": "files/1"}},
]


@pytest.mark.parametrize(
    ("blocks", "tokens"), [(IMAGES, PER_IMAGE), (DOCUMENTS, 3 * PER_PAGE), (LINKS, PER_LINKED_FILE)]
)
def test_a_file_counts_by_what_it_shows(blocks, tokens):
    for block in blocks:
        assert tokens <= Anchors().size(said([block])).tokens < tokens + 100


def counted(body, tokens, anchors=None):
    anchors = anchors or Anchors()
    anchors.learn(anchors.size(body), tokens)
    return anchors


def test_only_what_is_new_is_estimated_wherever_the_cache_marker_moves():
    marked = [{"type": "text", "text": CODE, "cache_control": {"type": "ephemeral"}}]
    anchors = counted(said(marked), 3000)
    counted(said("A subagent's task."), 10, anchors)
    assert 3000 < anchors.size(said(CODE, "Go on.")).tokens < 3050


def test_a_message_that_comes_again_counts_again():
    assert counted(said(CODE), 3000).size(said(CODE, CODE)).tokens > 6000


def test_a_count_above_our_estimate_stands():
    assert counted(said("Hello."), 9000).size(said("Hello.", "Go on.")).tokens > 9000


def test_a_summarized_conversation_is_sized_afresh():
    assert counted(said(CODE), 3000).size(said("A summary.")).tokens < 50
