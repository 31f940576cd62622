"""Model files that have been edited, and must get past the checksum to be tested."""

import json

from fastmle.model.file import _checksum


def signed(document):
    return json.dumps(document | {"sha256": _checksum(document)})
