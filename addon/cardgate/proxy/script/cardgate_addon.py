"""What `mitmdump -s` loads. Alone in its folder, since mitmproxy puts that on the import path."""

import os
import sys
import traceback

try:
    from cardgate.proxy.addon import install

    install()
except BaseException:
    # mitmproxy would log this and carry on as an open proxy.
    traceback.print_exc()
    print("cardgate cannot load. Use the mitmproxy that is installed with it.", file=sys.stderr)
    sys.stderr.flush()
    os._exit(1)
