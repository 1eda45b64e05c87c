"""Predicts the time of traffic with the simulator's engine, round for round as it is played."""

from collections import defaultdict, deque

from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.execute.streams import LAG, Round, Traffic, rounds_of
from forestcoll_cli.simulate.costs import NANOSECONDS, Costs, Errand
from forestcoll_cli.simulate.recorder import Recorder, Strand
from forestcoll_cli.simulate.simulator import NATIVE
from forestcoll_cli.simulate.tape import Outcome
from forestcoll_cli.simulate.twins import engine
from forestcoll_cli.topology.model import Topology

MOST_MESSAGES = 2_000_000


def predict_seconds(traffic: Traffic, topology: Topology) -> float:
    """Raises InfeasibleError if there are too many messages, or if one has no route.

    Each pair of ranks has a connection that sends its messages in order. Sums take no time.
    """
    if sum(len(stream.hops) for stream in traffic.streams) * traffic.slices > MOST_MESSAGES:
        raise InfeasibleError(f"it takes more than {MOST_MESSAGES:,} messages")
    recorder = Recorder(Costs(topology))
    for rank, rounds in rounds_of(traffic, range(topology.gpu_count)).items():
        _record_rank(recorder, rank, rounds, traffic.itemsize)
    outcome = Outcome(*(NATIVE or engine).run_tape(recorder.tape(), 1, [], 0))
    return topology.timing.launch_latency + sum(outcome.causes) / NANOSECONDS


def _record_rank(recorder: Recorder, rank: int, rounds: list[Round], itemsize: int) -> None:
    own: list[int] = []
    connections: dict[int, list[int]] = defaultdict(list)
    unfinished: deque[Round] = deque()

    def finish(done: Round) -> list[int]:
        arrivals = [recorder.take(("data", each.peer, rank)) for each in done.receives]
        return arrivals + [recorder.take(("sent", rank, each.peer)) for each in done.sends]

    for current in rounds:
        while unfinished and unfinished[0].number <= current.number - LAG:
            own += finish(unfinished.popleft())
        for peer, _, _, length, _ in current.sends:
            own.append(recorder.post(("queued", rank, peer)))
            connections[peer] += [
                recorder.take(("queued", rank, peer)),
                recorder.work(Errand("send", rank, length * itemsize, 0, writes=(peer,))),
                recorder.post(("sent", rank, peer)),
                recorder.post(("data", rank, peer), recorder.costs.latency(rank, peer)),
            ]
        unfinished.append(current)
    own += [word for done in unfinished for word in finish(done)]
    for receiver, code in ((None, own), *connections.items()):
        recorder.add(Strand(rank, 0, receiver), code)
