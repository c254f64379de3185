"""One host of the cluster, and the SSH connection to the agent on it."""

import asyncio
import itertools
import json
import random
import re
import shlex
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from imagebuilder.inimage.doctor.cluster.agent import REPLY
from imagebuilder.inimage.doctor.options import Options
from imagebuilder.inimage.doctor.words import last_lines
from imagebuilder.inimage.findings import Finding
from imagebuilder.inimage.launch import LAUNCH

CONNECT_SECONDS = 10
CONNECT_TRIES = 6
LEAST_STEP_SECONDS = 20  # probes have limits of their own, which must run out first
MOST_STEPS = 20  # no run waits for more time limits than this, one after another
# A busy sshd drops connections that have not logged in yet (MaxStartups).
DROPPED = re.compile(r"kex_exchange_identification|Connection (reset|closed) by|MaxStartups")
SSH_FAILURES = {
    "Could not resolve": ("The name does not resolve.", "Correct the hostfile, DNS or /etc/hosts."),
    "Permission denied": (
        "SSH refuses the login.",
        "Mount the same `imagebuilder keygen` folder on every node, and run as the same user.",
    ),
    "Host key verification failed": (
        "The SSH host key is not the expected one.",
        "Mount the same `imagebuilder keygen` folder on every node, this one included.",
    ),
    "Connection refused": (
        "Its container is down, or runs no sshd: nothing listens on the SSH port.",
        "Start the container there with the key folder mounted, and with the same SSH port.",
    ),
    r"can't open file|No module named|(bash|sh): .*(No such file|not found)": (
        "It runs a different image: the doctor or its Python is not at the same path there.",
        "Start the same image on every node.",
    ),
    "timed out|No route to host|unreachable|no answer": (
        "The node is down or unreachable: SSH gets no answer.",
        "Bring it back, open the SSH port to it, or take it out of the hostfile.",
    ),
    "": ("The doctor cannot be started there over SSH.", "Try `ssh -v HOST ml-doctor`."),
}


class NoAnswer(Exception):
    """A request failed or ran out of time."""


@dataclass(frozen=True)
class Facts:
    image: str
    wheels: dict[str, str]
    kind: str
    devices: int
    driver: str
    uses_rdma: bool
    addresses: list[str]
    nccl_address: str
    ssh_address: str
    kernel: str  # equal for containers on one machine
    network: str  # equal for hosts that share a network namespace
    cpus: int
    free_ram: int
    has_torch: bool


class Host:
    facts: Facts

    def __init__(self, name: str, slots: int, options: Options) -> None:
        self.name = name
        self.slots = slots
        self.step_seconds = max(options.timeout, LEAST_STEP_SECONDS)
        self._options = options
        self._ssh: Process | None = None
        self._ids = itertools.count()

    async def connect(self, env: dict[str, str], token: str) -> Finding | None:
        """Starts the agent, or says why that failed."""
        timeout, port = self._options.timeout, self._options.ssh_port
        command = [
            *("ssh", "-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={min(CONNECT_SECONDS, timeout)}"),
            *(("-p", str(port)) if port else ()),
            *("--", self.name, "exec " + shlex.join([sys.executable, LAUNCH, "doctor.cluster.agent"])),
        ]
        for attempt in range(1, CONNECT_TRIES + 1):
            self._ssh = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=2**24
            )
            assert self._ssh.stderr
            self._complaints = asyncio.ensure_future(self._ssh.stderr.read())
            try:
                await self.ask(
                    "hello", limit=timeout, env=env, token=token, seconds=MOST_STEPS * self.step_seconds
                )
                return None
            except NoAnswer as failure:
                evidence = str(failure)
            await self.close()
            if not DROPPED.search(evidence) or attempt == CONNECT_TRIES:
                break
            await asyncio.sleep(random.uniform(0.2, 0.6) * attempt)
        cause, fix = next(advice for pattern, advice in SSH_FAILURES.items() if re.search(pattern, evidence))
        return Finding("error", cause, fix, evidence)

    async def ask(self, name: str, /, *, limit: int | None = None, **arguments: object) -> Any:
        limit = limit or self.step_seconds
        try:
            return await asyncio.wait_for(self._exchange(name, arguments), limit)
        except asyncio.TimeoutError:
            raise NoAnswer(f"no answer in {limit} s") from None

    async def try_to(self, name: str, **arguments: Any) -> Any:
        """The result, or the NoAnswer: for asking many hosts at once."""
        try:
            return await self.ask(name, **arguments)
        except NoAnswer as failure:
            return failure

    async def close(self) -> None:
        ssh, self._ssh = self._ssh, None
        if ssh and ssh.stdin:
            ssh.stdin.close()
            try:
                await asyncio.wait_for(ssh.wait(), 5)
            except asyncio.TimeoutError:
                with suppress(ProcessLookupError):
                    ssh.kill()
                await ssh.wait()

    async def _exchange(self, name: str, arguments: dict[str, object]) -> Any:
        assert self._ssh and self._ssh.stdin and self._ssh.stdout
        request = {"id": next(self._ids), "name": name, "arguments": arguments}
        if not self._ssh.stdin.is_closing():
            self._ssh.stdin.write(json.dumps(request).encode() + b"\n")
        async for line in self._ssh.stdout:
            # An answer to an earlier request that ran out of time is passed over.
            if (
                line.startswith(REPLY.encode())
                and (reply := json.loads(line[len(REPLY) :]))["id"] == request["id"]
            ):
                if "error" in reply:
                    raise NoAnswer(reply["error"])
                return reply["result"]
        complaints = (await asyncio.shield(self._complaints)).decode(errors="replace")
        raise NoAnswer(last_lines(complaints, 3) or "the SSH connection ended")
