"""What a JSON body says: the methods that any reading names, and the strict reading's content."""

import json
import re
from contextlib import suppress

from cardgate.call import strict
from cardgate.call.inflate import inflate
from cardgate.call.limits import MAX_ID
from cardgate.call.operations import most_certain
from cardgate.call.readings import PLAIN, Labels, survey
from cardgate.call.record import Ambiguous, Content, RpcId
from cardgate.call.text import check_text
from cardgate.model.operation import Operation

_ID = re.compile(rb'"id"\s*:\s*(-?[0-9]{1,18}(?![0-9.eE])|"[ !#-\[\]-~]{0,%d}")' % MAX_ID)
_MAY_BE_OBJECT = re.compile(rb"\xef|[{\s]")


class JsonBody:
    """Raises TooLarge, here or in `content`, if the body inflates past `limit`."""

    def __init__(self, body: bytes, labels: Labels, limit: int) -> None:
        self._body, self._labels, self._limit = body, labels, limit
        self._members: strict.Members | None = None
        self._rival = False
        names = None
        if labels is PLAIN and _MAY_BE_OBJECT.match(body):
            # All parsers split strict JSON in the same way, and it has no other charset.
            with suppress(Ambiguous):
                self._members = strict.document_of(body)
                names = strict.methods_of(self._members)
        if names is None:
            names, self._rival = survey(body, labels, limit)
        self.method = most_certain(names)
        """The most certain A2A method that any reading names."""

    def content(self, operation: Operation, is_rpc: bool) -> Content:
        """Raises Ambiguous unless the strict reading is the only one."""
        text, labels = self._body, self._labels
        try:
            text = inflate(text, labels.coding, self._limit) if labels.coding else text
        except ValueError as error:
            raise Ambiguous(f"The body cannot be inflated: {error}.") from None
        if self._members is None:
            self._members = strict.document_of(text)
        if self._rival or not (labels.utf8 or (labels.ascii and text.isascii())):
            raise Ambiguous("The body reads differently by its charset or Content-Encoding.")
        check_text(text)
        return (strict.rpc_content if is_rpc else strict.content_of)(self._members, operation)

    @property
    def rpc_id(self) -> RpcId:
        """A guess if the body is not strict JSON, since it serves only to address a refusal."""
        if self._members is not None:
            return strict.rpc_id_of(self._members)
        match = _ID.search(self._body, 0, 4096)
        with suppress(ValueError):
            guess: RpcId = json.loads(match[1]) if match else None
            return guess
        return None
