"""`infsup lsp`: a language server on standard input and output. It checks models, and never solves them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from infsup.api.inputs import read_file
from infsup.dsl import Outline, outline
from infsup.editors.document import Document

_PAUSE = 0.15  # seconds without a keystroke before a check starts
_FILES_KEPT = 16


class Server(LanguageServer):
    """Checks run on a thread of their own, so that a model with large data does not hold up completion."""

    def __init__(self) -> None:
        # Whole texts, because pygls also breaks lines at characters where editors do not, such as a form feed.
        super().__init__("infsup", version("infsup"), text_document_sync_kind=lsp.TextDocumentSyncKind.Full)
        self._checker = ThreadPoolExecutor(1)
        self._read_version = lru_cache(_FILES_KEPT)(lambda path, _, **options: read_file(path, **options))
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._outlines: dict[str, Outline] = {}

    def document(self, uri: str) -> Document:
        text = self.workspace.get_text_document(uri)
        return Document.of(text.filename or uri, text.source, text.position_codec)

    async def outline(self, uri: str) -> Outline:
        """The latest there is. Only the first check of a document is waited for."""
        while uri not in self._outlines and (check := self._checks.get(uri)) and not check.done():
            await asyncio.wait([check])
        return self._outlines.get(uri, Outline((), ()))

    def recheck(self, uri: str, pause: float = 0.0) -> None:
        if earlier := self._checks.get(uri):
            earlier.cancel()
        self._checks[uri] = asyncio.create_task(self._check(uri, pause))

    def forget(self, uri: str) -> None:
        if check := self._checks.pop(uri, None):
            check.cancel()
        self._outlines.pop(uri, None)
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))

    async def _check(self, uri: str, pause: float) -> None:
        await asyncio.sleep(pause)
        document, number, path = self.document(uri), self.workspace.get_text_document(uri).version, to_fs_path(uri)
        folder = Path(path).parent if path else Path(self.workspace.root_path or ".")  # a new file has no path yet

        def read(name: str, **options: Any) -> Any:
            return self._read(folder / name, options)

        found = await asyncio.wrap_future(self._checker.submit(outline, document.source, read=read))
        self._outlines[uri] = found
        diagnostics = list(document.diagnostics(found))
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, diagnostics, number))

    def _read(self, path: Path, options: dict[str, Any]) -> Any:
        """A data file is read again only when it has changed."""
        try:
            status = path.stat()
            hash(tuple(options.values()))
        except (OSError, ValueError, TypeError):  # the reader words the error
            return read_file(path, **options)
        return self._read_version(path, (status.st_mtime_ns, status.st_size), **options)


def serve() -> None:
    server = Server()

    @server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: lsp.DidOpenTextDocumentParams) -> None:
        server.recheck(params.text_document.uri)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: lsp.DidChangeTextDocumentParams) -> None:
        server.recheck(params.text_document.uri, _PAUSE)

    @server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: lsp.DidSaveTextDocumentParams) -> None:
        server.recheck(params.text_document.uri)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: lsp.DidCloseTextDocumentParams) -> None:
        server.forget(params.text_document.uri)

    @server.feature(lsp.TEXT_DOCUMENT_HOVER)
    async def hover(params: lsp.HoverParams) -> lsp.Hover | None:
        uri = params.text_document.uri
        return server.document(uri).hover(params.position, await server.outline(uri))

    @server.feature(lsp.TEXT_DOCUMENT_COMPLETION)
    async def complete(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
        uri = params.text_document.uri
        return server.document(uri).completions(params.position, await server.outline(uri))

    @server.feature(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpOptions(trigger_characters=["(", ","]))
    def signature(params: lsp.SignatureHelpParams) -> lsp.SignatureHelp | None:
        return server.document(params.text_document.uri).signature(params.position)

    @server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
    async def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
        uri = params.text_document.uri
        document = server.document(uri)
        found = document.definition(params.position, await server.outline(uri))
        return lsp.Location(uri, document.range(found.span)) if found else None

    server.start_io()
