"""A throwaway Prefect server. It prints its port at once, and lives until its standard input closes.

That pipe closes when the parent ends in any way, kill -9 included, so the server is never left as an orphan.
"""

import asyncio
import gc
import os
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path

_SETTINGS = {
    # The tables are made directly, which takes a fraction of the time of more than a hundred migrations.
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_UI_ENABLED": "false",
}


def _end_with_parent(folder: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


async def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:
                await connection.execute(CreateIndex(index, if_not_exists=True))  # some are declared twice
    # The background services only feed a UI, which a throwaway server does not have.
    app = create_app(ephemeral=True, webserver_only=True)
    gc.freeze()
    gc.enable()
    await uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=3600)).serve([listener])


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    folder = Path(tempfile.mkdtemp(prefix="ragmeter-prefect-"))
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    os.environ.update(
        _SETTINGS,
        PREFECT_HOME=str(folder),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{folder / 'prefect.db'}",
    )
    gc.disable()  # importing Prefect makes many objects and little garbage
    asyncio.run(_serve(listener))


if __name__ == "__main__":
    main()
