"""Starting a fork server ahead of need, so that it imports torch while the settings are composed and planned."""

from flopline.devices import host
from flopline.engine.processes.servers import Servers
from flopline.engine.workspace import Workspace


def start_server(threads: int | None) -> None:
    servers = Servers()
    servers.get(Workspace(), threads or host.usable_cores())
    servers.release(keep_running=True)
