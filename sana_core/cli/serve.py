"""Serve pictures through the APIs of OpenAI and AUTOMATIC1111, which chat apps speak."""

import argparse
import os
import re
import signal
import socket
import sys
from functools import partial
from pathlib import Path

from ..errors import SanaError, explaining, log
from ..limits import check_negative_scale, check_whole
from .model_flags import add_model_flags, load, model_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="any address but loopback needs an API key (default: %(default)s)")
    add("--port", type=int, default=7860, help="default: %(default)s")
    add("--api-key", default=os.environ.get("SANA_API_KEY"), help="what callers must send (default: $SANA_API_KEY)")
    add("--queue-size", type=int, default=64, help="requests that may be under way at once (default: %(default)s)")
    add("--stop-timeout", type=int, default=60, help="seconds to finish in, after SIGTERM (default: %(default)s)")
    add(
        "--allow-origin", type=_origin, action="append", default=[], help="a web page that may call; repeat it for more"
    )
    add("--lora-model-dir", type=Path, help="the folder of the LoRAs that a prompt may name, as in <lora:ink:0.8>")
    add("--negative-scale", type=float, help="how strongly Sprint avoids a negative prompt; 1 is off (default: 5)")
    add("-t", "--threads", type=int, default=0, help="CPU threads (default: one for each core)")
    add_model_flags(parser)


def _origin(address: str) -> str:
    """Return it as a browser sends it."""
    if not (found := re.fullmatch(r"\*|null|([a-z][a-z-]*://[^/*\s]+)(/\S*)?", address.lower())):
        raise argparse.ArgumentTypeError(f"'{address}' is not an address such as https://lite.koboldai.net")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", found[1] or found[0])


def run(args: argparse.Namespace) -> None:
    try:
        import python_multipart  # noqa: F401
        import uvicorn

        from ..server.app import create_app
    except ModuleNotFoundError as error:
        raise SanaError(f'serve needs {error.name}; in this project\'s folder, run pip install ".[serve]"') from None
    from ..pipeline import Pipeline
    from ..server.guard import Connection, is_loopback
    from ..server.service import Service

    if not (args.api_key or is_loopback(args.host)):
        raise SanaError(f"--host {args.host} lets other machines in, so it needs a key; set SANA_API_KEY or --api-key")
    if not args.api_key and {"*", "null"} & set(args.allow_origin):
        raise SanaError("that --allow-origin lets any web page in, so it needs a key; set SANA_API_KEY or --api-key")
    if args.lora_model_dir and not os.path.isdir(args.lora_model_dir):
        raise SanaError(f"{args.lora_model_dir}: is not a folder; check --lora-model-dir")
    if args.negative_scale is not None:
        check_negative_scale(args.negative_scale)
    if args.control_net is not None:
        raise SanaError("neither API sends a control picture; leave --control-net out")
    queue_size = check_whole("--queue-size", args.queue_size, 1, 4096)
    stop_timeout = check_whole("--stop-timeout", args.stop_timeout, 1, 10**6)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    address = args.host, check_whole("--port", args.port, 0, 2**16 - 1)
    claiming = partial(explaining, f"cannot listen on {args.host}:{args.port}", "change --host or --port", OSError)
    is_ipv6 = ":" in args.host
    with socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        if sys.platform != "win32":  # There this option would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with claiming():  # The port is claimed before the model loads, and answers only once that is warm.
            listener.bind(address)
        service = Service(Pipeline(load(model_settings(args), args.threads)), args.lora_model_dir, args.negative_scale)
        app = create_app(service, args.api_key, queue_size, args.allow_origin)
        with claiming():  # Another server may have warmed up on this port meanwhile.
            listener.listen()
        log.info("Serving on http://%s:%d", f"[{args.host}]" if is_ipv6 else args.host, listener.getsockname()[1])
        config = uvicorn.Config(
            app,
            http=Connection,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=stop_timeout,
        )
        # uvicorn calls this when it has stopped. Python's own exit could crash on a picture that is still being drawn.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        uvicorn.Server(config).run([listener])
