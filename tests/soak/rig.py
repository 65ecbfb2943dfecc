"""The processes of a soak, and a way to kill each one."""

from contextlib import ExitStack, suppress

import psutil

from tests.support.network.relay import Relay
from tests.support.programs import PODCOURIER, Process, wait_until
from tests.support.scripted import ScriptedSite
from tests.support.servers import Mosquitto, Postgres


class Program:
    """A podcourier command behind a relay of its own."""

    def __init__(self, arguments, log_path, relay):
        self.relay = relay
        self._command, self._log_path = [*PODCOURIER, *arguments], log_path
        log_path.touch()
        self.start()

    def start(self):
        self._logged_before = self._log_path.stat().st_size
        self.process = Process(self._command, self._log_path)

    @property
    def is_at_work(self):
        """Either side logs how its first connection went."""
        return self._log_path.stat().st_size > self._logged_before

    def kill(self):
        self.process.kill()


class KillablePostgres(Postgres):
    def kill(self):
        """The server and all its backends, which have process groups of their own."""
        server = psutil.Process(self.process.pid)
        server.suspend()  # So that it forks no more of them.
        backends = server.children()
        self.process.kill()
        for backend in backends:
            with suppress(psutil.NoSuchProcess):
                backend.kill()
        wait_until(lambda: not any(map(_is_alive, backends)))


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Rig(ExitStack):
    """On Postgres, two clouds run as a group."""

    def build(self, folder, database, edges):
        self._folder = folder
        self._broker = Mosquitto(folder)
        self.callback(self._broker.kill)
        self.victims = {"mosquitto": [self._broker]}
        if database == "postgres":
            server = KillablePostgres()
            self.callback(server.remove)
            self.victims["postgres"] = [server]
            self.db = server.new_database()
            clouds = [self._cloud(f"cloud-{index}", "--group", "soak") for index in (1, 2)]
        else:
            self.db = str(folder / "store.db")
            clouds = [self._cloud("cloud")]
        self.sites = [ScriptedSite(folder / f"site-{index}", f"site-{index}") for index in range(edges)]
        agents = [self._program(site.node, site.edge_arguments) for site in self.sites]
        self.victims |= {"cloud": clouds, "edge": agents}
        self.programs = clouds + agents
        for cloud in clouds:
            cloud.process.wait_for_log("listening")

    def _cloud(self, name, *flags):
        return self._program(name, lambda url: ["cloud", "--broker", url, "--db", self.db, *flags])

    def _program(self, name, arguments_for):
        relay = self.enter_context(Relay(self._broker.port))
        program = Program(arguments_for(relay.url), self._folder / f"{name}.log", relay)
        self.callback(program.kill)
        return program

    def require_all_running(self):
        for program in self.programs:
            assert program.process.running, f"it ended by itself:\n{program.process.log[-4000:]}"
