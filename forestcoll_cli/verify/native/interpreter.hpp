// Agrees with interpreter.py, which explains it. event_trace.py describes its input and output.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "columns.hpp"

namespace forestcoll {

class Interpreter {
  enum { POSTS = 1, TAKES = 2, RELAXED = 4, FLUSHES = 8, SYNCS = 16, LOOPS = 32, PAIRWISE = 64,
         PACKETS = 128, SWITCH_SUM = 256, COPIES = 512 };
  enum { EARLIER_WRITES = 1, LATER_WRITES = 2, SECOND_PACKET = 4 };
  enum Need { POST, ROOM, STEP, BARRIER, PACKET };
  enum { SOURCE, TARGET, CHANNEL, RECEIVE, SEND, SEMAPHORE, AWAIT };
  enum { MEMORY = 1, PORT = 2, SCRATCH = 2, PACKET_BUFFER = 3 };
  enum { NEVER = INT32_MAX, THREADS = -1, NONE = -1, RECENT = 16 };

  struct Transfer { int op, pass, block, thread, since, start, end, port, first_value; };
  struct Value { int transfer, first_addend, origin, turn; };
  struct Addend { int value, turn; };
  struct Cell { int value, turn, first_value, first_turn, readers; };
  struct Conflict { int earlier, turn, later, cell, hazard; };
  struct Exposure { int transfer, operand; };
  struct Handover { int earlier, earlier_op, earlier_pass, later, later_op, later_pass, counter; };
  struct Stall { int block, op, pass, need, subject; };

  struct Span { int first, end; int size() const { return end - first; } };
  struct Place { int cell, turn; };
  struct Link { int first, second, next; };  // Of a list of readers or of posts.
  struct Use { int block = NONE, thread, since, event, op, pass; };
  struct Counter { int credits, posts = NONE, last = NONE, slots = 0; Use post, take; };
  struct Port { int drained = NONE; std::vector<std::pair<Use, Span>> queue; };
  struct Barrier { int blocks; std::vector<Use> arrived; Use last; };
  struct Block {
    int number, rank, op, synced, pass = NONE, passes = 0, progress = 0, next_waiting = NONE;
    Span body{};
    Need need{};
    int subject = 0;
    bool arrived = false;
    std::vector<int> threads, loose, unfinished;
    std::vector<Addend> hearing, heard;
  };

 public:
  explicit Interpreter(nb::handle flat) : flat(flat) {
    for (int rank = 0; rank < period; ++rank) events.add({rank, rank, 0, 2 * rank + 1});
    for (int cell = 0, all = number("cells"); cell < all; ++cell)
      cells.add({~cell, 0, NONE, 0, NONE});
    for (int n = 0; n < credits.size(); ++n) counters.push_back({credits[n]});
    for (int rank = 0; rank < period; ++rank)
      for (int n = first_block[rank]; n < first_block[rank + 1]; ++n) {
        blocks.push_back({n, rank, int(first_op[n]), events.add({rank, rank, 0, chain(n) + 1})});
        ready.push_back(n);
      }
    if (fifo_slots) finished.assign(code.size(), NONE);
  }

  nb::tuple run() {
    for (unsigned runs = 1; !ready.empty(); ++runs) {
      if (runs % 65536 == 0) stop_if_interrupted();
      int next = ready.front();
      ready.pop_front();
      resume(blocks[next]);
    }
    Rows<Stall> stalls;
    std::vector<int> ends;
    for (int rank = 0; rank < period; ++rank) ends.push_back(rank);
    for (Block& b : blocks) {
      if (b.op < first_op[b.number + 1]) stalls.add({b.number, b.op, b.pass, b.need, b.subject});
      ends[b.rank] = events.add({ends[b.rank], b.synced, 0, 2 * b.rank});
    }
    for (int rank = 0; rank < period; ++rank) events.add({ends[rank], ends[rank], 0, 2 * rank});
    Rows<Conflict> carried;
    for (int n = first_scratch; n < cells.size(); ++n)
      if (Cell& cell = cells[n]; cell.value >= 0)
        last_accesses(cell, [&](int value, int turn, int hazard) {
          carried.add({value, turned(turn - cell.first_turn), cell.first_value, n, hazard});
        });
    for (int n = 0; n < cells.size(); ++n) cells[n].readers = NONE;
    return nb::make_tuple(events.release(), transfers.release(), values.release(),
                          addends.release(), cells.release(), conflicts.release(),
                          carried.release(), exposures.release(), handovers.release(),
                          stalls.release());
  }

 private:
  void resume(Block& b) {
    while (b.op < first_op[b.number + 1]) {
      if (!(fifo_slots ? run_step(b) : run_op(b))) return;
      b.progress = 0;
      if (++b.op != b.body.end || b.pass == NONE) continue;
      if (++b.pass < b.passes) b.op = b.body.first;
      else b.pass = NONE;
    }
    sync(b);
  }

  bool run_op(Block& b) {
    int trait = traits[code[b.op]], first = first_operand[b.op], end = first_operand[b.op + 1];
    if (trait & SYNCS) {
      sync(b);
      return first == end || chunk[first + 1] == 1 || barrier(b, chunk[first], chunk[first + 1]);
    }
    if (trait & LOOPS) {
      b.body = {b.op + 1, b.op + 1 + chunk[end - 1]};
      b.passes = first_window[reference[first] + 1] - first_window[reference[first]];
      if (b.body.size()) b.pass = 0;
      return true;
    }
    Span sources = rows(b, SOURCE, SOURCE), targets = rows(b, TARGET, TARGET);
    Span channels = rows(b, CHANNEL, SEMAPHORE);
    bool relaxed = trait & RELAXED && via[b.op] == MEMORY;
    if (trait & TAKES) return take(b, channels, relaxed);
    if (via[b.op] == PORT) {
      if (sources.size() && !(trait & PAIRWISE)) {
        if (!move_packets(b, sources, {})) return false;
        sync(b);
      }
      for (int t = 0; t < channels.size(); ++t) {
        int source = sources.first + (trait & PAIRWISE ? t : 0);
        int target = targets.size() ? targets.first + t : NONE;
        use_port(b, t, reference[channels.first + t], source, target);
      }
    } else if (trait & POSTS) {
      for (int t = 0; t < channels.size(); ++t) {
        int id = reference[channels.first + t];
        Use now = use(b, t, thread(b, t));
        hand_over(std::exchange(counters[id].post, now), now, id);
        post(id, relaxed ? ~now.event : now.event, 0);
      }
    } else if (trait & PAIRWISE) {
      for (int s = sources.first, t = targets.first; s < sources.end; ++s, ++t)
        move_by_threads(b, {s, s + 1}, {t, t + 1});
    } else if (sources.size()) {
      return move_by_threads(b, sources, targets);
    }
    return true;
  }

  bool run_step(Block& b) {
    Span awaits = rows(b, AWAIT, AWAIT), receive = rows(b, RECEIVE, RECEIVE);
    Span send = rows(b, SEND, SEND);
    for (; b.progress < awaits.size(); ++b.progress) {
      int row = awaits.first + b.progress, other = first_block[b.rank] + chunk[row];
      int over = finished[first_op[other] + chunks[row]];
      if (over == NONE) return wait(b, STEP, other);
      b.synced = events.add({b.synced, over, 0, chain(b.number) + 1});
    }
    int in = receive.size() ? reference[receive.first] : NONE;
    int out = send.size() ? reference[send.first] : NONE, count = chunks[first_operand[b.op]];
    for (int offset = b.progress - awaits.size(); offset < count;) {
      if (in != NONE && !counters[in].slots) return wait(b, POST, in);
      if (out != NONE && counters[out].slots == fifo_slots) return wait(b, ROOM, out);
      int end = std::min(count, offset + chunks_per_slot);
      for (; offset < end; ++offset, ++b.progress) {
        Link sent = in == NONE ? Link{b.synced, NONE} : pop(counters[in]);
        int turn = in == NONE ? 0 : turn_of(receive.first);
        int event = events.add({b.synced, sent.first, turn, chain(b.number)});
        b.loose.push_back(event);
        move(begin(b, event, event), rows(b, SOURCE, SOURCE), rows(b, TARGET, TARGET), offset, 1,
             {sent.second, turn});
        if (out != NONE) post(out, event, values.size() - 1);
      }
      if (in != NONE) --counters[in].slots, wake(ROOM, in);
      if (out != NONE) ++counters[out].slots;
    }
    sync(b);
    finished[b.op] = b.synced;
    wake(STEP, b.number);
    return true;
  }

  // Scheduling.

  bool wait(Block& b, Need need, int subject) {
    if (int(waiting[need].size()) <= subject) waiting[need].resize(subject + 1, NONE);
    b.need = need, b.subject = subject;
    b.next_waiting = std::exchange(waiting[need][subject], b.number);
    return false;
  }

  void wake(Need need, int subject) {
    if (int(waiting[need].size()) <= subject) return;
    for (int n = std::exchange(waiting[need][subject], NONE); n != NONE; n = blocks[n].next_waiting)
      ready.push_front(n);
  }

  // Synchronisation.

  void sync(Block& b) {
    for (int event : b.threads)
      if (event != NONE) b.loose.push_back(event);
    if (b.loose.empty() && b.unfinished.empty()) return;
    int joined = b.loose.empty() ? b.synced : b.loose[0];
    if (b.loose.size() < 2 && !b.unfinished.empty()) joined = follow(b, joined, joined);
    for (std::size_t n = 1; n < b.loose.size(); ++n) joined = follow(b, joined, b.loose[n]);
    events[b.synced = joined].chain |= 1;
    for (int transfer : b.unfinished) transfers[transfer].end = joined;
    if (!b.hearing.empty()) b.heard.swap(b.hearing);
    b.hearing.clear(), b.threads.clear(), b.loose.clear(), b.unfinished.clear();
  }

  bool take(Block& b, Span channels, bool relaxed) {
    for (; b.progress < channels.size(); ++b.progress) {
      int t = b.progress, row = channels.first + t, id = reference[row], before = thread(b, t);
      Counter& counter = counters[id];
      if (!counter.credits && counter.posts == NONE) return wait(b, POST, id);
      int posted = counter.credits ? (--counter.credits, before) : pop(counter).first;
      hand_over(counter.take, use(b, t, before), id);
      b.hearing.push_back({relaxed && posted >= 0 ? ~posted : posted, turn_of(row)});
      advance(b, t, b.hearing.back().value, turn_of(row));
      counter.take = use(b, t, b.threads[t]);
    }
    return true;
  }

  void use_port(Block& b, int t, int id, int source, int target) {
    int trait = traits[code[b.op]];
    Port& port = ports[id];
    Use now = use(b, t, advance(b, t, thread(b, t), 0));
    int first = transfers.size(), count = target == NONE ? 0 : window(b, source)[2];
    for (int offset = 0; offset < count; offset += trait & PACKETS ? 1 : count) {
      int start =
          trait & PACKETS ? events.add({now.event, now.event, 0, port_chain(id)}) : now.event;
      move(begin(b, start, trait & PACKETS ? start : NEVER, id, t), {source, source + 1},
           {target, target + 1}, offset, trait & PACKETS ? 1 : count);
    }
    port.queue.push_back({now, {first, transfers.size()}});
    if (!(trait & (POSTS | FLUSHES))) return;
    int drained =
        events.add({now.event, port.drained == NONE ? now.event : port.drained, 0, port_chain(id)});
    for (auto& [earlier, queued] : port.queue) {
      hand_over(earlier, now, id);
      for (int n = queued.first; n < queued.end; ++n)
        if (int& end = transfers[n].end; end == NEVER) end = drained;
        else drained = events.add({drained, end, 0, port_chain(id)});
    }
    events[port.drained = drained].chain |= 1;
    port.queue.assign(1, {now, {}});
    if (trait & POSTS) post(id, drained, 0);
    if (trait & FLUSHES) advance(b, t, drained, 0);
  }

  bool barrier(Block& b, int id, int members) {
    Barrier& barrier = barriers[{b.rank, id}];
    if (b.progress) return !b.arrived || wait(b, BARRIER, b.rank);
    Use now = use(b, 0, b.synced);
    hand_over(barrier.last, now, ~id);
    if (barrier.arrived.empty()) barrier.blocks = members;
    else if (Use& first = barrier.arrived[0]; barrier.blocks != members)
      handovers.add({NEVER, first.op, first.pass, now.event, now.op, now.pass, ~id});
    barrier.arrived.push_back(now);
    b.progress = b.arrived = true;
    if (int(barrier.arrived.size()) < members) return wait(b, BARRIER, b.rank);
    int joined = b.synced;
    for (Use& member : barrier.arrived) joined = follow(b, joined, member.event);
    for (Use& member : barrier.arrived) {
      blocks[member.block].synced = events.add({member.event, joined, 0, chain(member.block) + 1});
      blocks[member.block].arrived = false;
    }
    barrier.arrived.clear();
    barrier.last = use(b, 0, joined);
    wake(BARRIER, b.rank);
    return true;
  }

  void post(int id, int event, int value) {
    Counter& counter = counters[id];
    int added = link({event, value, NONE});
    (counter.posts == NONE ? counter.posts : links[counter.last].next) = added;
    counter.last = added;
    wake(POST, id);
  }

  Link pop(Counter& counter) {
    if (counter.posts == NONE) throw nb::value_error("a receive is longer than its send");
    return unlink(counter.posts);
  }

  void hand_over(const Use& a, const Use& b, int id) {
    if (a.block != NONE && (a.block != b.block || (a.thread != b.thread && a.since == b.since)))
      handovers.add({a.event, a.op, a.pass, b.event, b.op, b.pass, id});
  }

  int advance(Block& b, int t, int far, int turn) {
    int event = events.add({thread(b, t), far, turn, chain(b.number)});
    if (int(b.threads.size()) <= t) b.threads.resize(t + 1, NONE);
    return b.threads[t] = event;
  }

  int thread(Block& b, int t) {
    return t < int(b.threads.size()) && b.threads[t] != NONE ? b.threads[t] : b.synced;
  }
  int follow(Block& b, int near, int far, int turn = 0) {
    return events.add({near, far, turn, chain(b.number)});
  }
  Use use(Block& b, int t, int event) { return {b.number, t, b.synced, event, b.op, b.pass}; }
  int chain(int block) { return 2 * (period + block); }
  int port_chain(int id) { return chain(first_op.size() - 1 + id); }

  // Memory.

  bool move_by_threads(Block& b, Span sources, Span targets) {
    if (traits[code[b.op]] & PACKETS) {
      if (!move_packets(b, sources, targets)) return false;
      b.progress = 0;
    } else if (int count = window(b, sources.first)[2]) {
      b.unfinished.push_back(begin(b, b.synced, NEVER));
      move(b.unfinished.back(), sources, targets, 0, count);
    }
    return true;
  }

  bool move_packets(Block& b, Span sources, Span targets) {
    for (int count = window(b, sources.first)[2]; b.progress < count; ++b.progress) {
      int event = b.synced;
      for (bool arrived : {false, true})
        for (int row = sources.first; row < sources.end; ++row) {
          if (buffer[row] != PACKET_BUFFER) continue;
          int n = place(b, row).cell + b.progress;
          if (cells[n].value < 0) return wait(b, PACKET, n);
          if (arrived) event = follow(b, event, ~transfer_of(cells[n].value).end, cells[n].turn);
        }
      if (event == b.synced) event = follow(b, event, event);
      b.loose.push_back(event);
      move(begin(b, event, event), sources, targets, b.progress, 1);
    }
    return true;
  }

  int begin(Block& b, int start, int end, int port = THREADS, int t = 0) {
    return transfers.add({b.op, b.pass, b.number, t, b.synced, start, end, port, 0});
  }

  void move(int id, Span sources, Span targets, int offset, int count,
            Addend received = {NONE, 0}) {
    Transfer& transfer = transfers[id];
    Block& b = blocks[transfer.block];
    int first = values.size(), row0 = first_operand[b.op], step = window(b, row0)[3];
    transfer.first_value = first - offset;
    places.resize(first_operand[b.op + 1] - row0);
    for (Span span : {sources, targets})
      for (int row = span.first; row < span.end; ++row) {
        places[row - row0] = place(b, row);
        if (buffer[row] < SCRATCH && (transfer.port != THREADS || rank[row] != b.rank))
          exposures.add({id, row});
      }
    for (int n = offset; n < offset + count; ++n) {
      int value = values.add({id, addends.size(), values.size(), 0});
      if (received.value != NONE) addends.add(received);
      for (int row = sources.first; row < sources.end; ++row)
        read(value, places[row - row0].cell + n * step, places[row - row0].turn, buffer[row]);
      if (addends.size() > values[value].first_addend + 1) continue;
      Addend only = addends[addends.size() - 1];
      values[value].origin = only.value < 0 ? only.value : values[only.value].origin;
      values[value].turn = turned(only.turn + (only.value < 0 ? 0 : values[only.value].turn));
    }
    for (int row = targets.first; row < targets.end; ++row) {
      auto [cell, turn] = places[row - row0];
      if (traits[code[b.op]] & COPIES && cell == places[0].cell && turn == places[0].turn) continue;
      for (int n = 0; n < count; ++n)
        write(first + n, cell + (offset + n) * step, turn, buffer[row]);
    }
  }

  void read(int value, int n, int turn, int kind) {
    Cell& cell = cells[n];
    Transfer& transfer = transfer_of(value);
    Addend earlier{cell.value, turned(cell.turn + turn)};
    addends.add(earlier);
    if (kind == PACKET_BUFFER && transfer.port != THREADS)
      for (int r = cell.readers; r != NONE; r = links[r].next)
        if (is_own(links[r].first, links[r].second, transfer)) earlier = {links[r].first, 0};
    if (earlier.value >= 0 && (kind != PACKET_BUFFER || transfer.port != THREADS))
      require_order({earlier.value, earlier.turn, value, n, EARLIER_WRITES});
    cell.readers = link({value, turned(-turn), cell.readers});
  }

  void write(int value, int n, int turn, int kind) {
    Cell& cell = cells[n];
    if (kind == PACKET_BUFFER && cell.value >= 0)
      return void(conflicts.add({cell.value, turned(cell.turn + turn), value, n, SECOND_PACKET}));
    last_accesses(cell, [&](int earlier, int its_turn, int hazard) {
      require_order({earlier, turned(its_turn + turn), value, n, hazard});
    });
    if (cell.value < 0) cell.first_value = value, cell.first_turn = turned(-turn);
    cell.value = value, cell.turn = turned(-turn);
    if (kind == PACKET_BUFFER) wake(PACKET, n);
  }

  template <class Visit>
  void last_accesses(Cell& cell, Visit visit) {
    bool unpublished = cell.value >= 0;
    while (cell.readers != NONE) {
      Link reader = unlink(cell.readers);
      unpublished = unpublished &&
          is_own(reader.first, reader.second - cell.turn, transfer_of(cell.value));
      visit(reader.first, reader.second, LATER_WRITES);
    }
    if (unpublished) visit(cell.value, cell.turn, EARLIER_WRITES | LATER_WRITES);
  }

  bool is_own(int value, int turn, Transfer& other) {
    return !turn && transfer_of(value).block == other.block && transfer_of(value).port == THREADS;
  }

  void require_order(Conflict c) {
    Transfer &a = transfer_of(c.earlier), &b = transfer_of(c.later);
    if (!c.turn && a.block == b.block) {
      bool synced = a.since != b.since;
      bool alike = c.earlier - a.first_value == c.later - b.first_value &&
                   !((traits[code[a.op]] ^ traits[code[b.op]]) & (PACKETS | SWITCH_SUM));
      if (a.port == THREADS && (synced || (b.port == THREADS && alike))) return;
      bool queued_behind = a.port == b.port && &a != &b && (synced || a.thread == b.thread);
      if (a.port != THREADS && queued_behind) return;
    } else {
      for (auto [posted, turn] : blocks[b.block].heard)
        if (turn == c.turn && (posted == a.end || (~posted == a.end && c.hazard == LATER_WRITES)))
          return;
      for (int n = conflicts.size() - 1; n >= std::max(0, conflicts.size() - RECENT); --n) {
        Conflict& known = conflicts[n];
        if (&transfer_of(known.later) != &b) break;
        if (&transfer_of(known.earlier) == &a && known.turn == c.turn && known.hazard == c.hazard)
          return;
      }
    }
    conflicts.add(c);
  }

  // Operands.

  Span rows(Block& b, int least, int most) {
    int first = first_operand[b.op], last = first_operand[b.op + 1];
    while (first < last && role[first] < least) ++first;
    int end = first;
    while (end < last && role[end] <= most) ++end;
    return {first, end};
  }

  const int* window(Block& b, int row) {
    return windows.begin() + 4 * (first_window[reference[row]] + std::max(b.pass, 0));
  }

  Place place(Block& b, int row) {
    int turn = turn_of(row), kind = buffer[row], index = chunk[row] - turn * shifts[kind];
    if (index < 0) index += turns * shifts[kind];
    const int* moved = window(b, row);
    int cell = bases[4 * (rank[row] - turn * period) + kind] + index * strides[kind] +
        moved[kind >= SCRATCH];
    if (cell < 0 || cell + (moved[2] - 1) * moved[3] >= cells.size())
      throw nb::index_error("an operand is outside its buffer");
    return {cell, turn};
  }

  int turn_of(int row) { return turns == 1 ? 0 : rank[row] / period; }
  int turned(int turn) { return turn < 0 ? turn + turns : turn >= turns ? turn - turns : turn; }
  Transfer& transfer_of(int value) { return transfers[values[value].transfer]; }

  int link(Link added) {
    if (spare == NONE) return links.add(added);
    int reused = std::exchange(spare, links[spare].next);
    links[reused] = added;
    return reused;
  }

  Link unlink(int& head) {
    Link taken = links[head];
    links[head].next = std::exchange(spare, head);
    head = taken.next;
    return taken;
  }

  int number(const char* name) { return nb::cast<int>(flat.attr(name)); }

  nb::handle flat;
  Column<std::int64_t> first_block{flat.attr("first_block")}, first_op{flat.attr("first_op")},
      first_operand{flat.attr("first_operand")};
  Column<std::uint8_t> code{flat.attr("code")}, via{flat.attr("via")}, role{flat.attr("role")},
      buffer{flat.attr("buffer")};
  Column<std::int16_t> rank{flat.attr("rank")};
  Column<int> chunk{flat.attr("chunk")}, chunks{flat.attr("chunks")}, bases{flat.attr("bases")},
      reference{flat.attr("reference")}, first_window{flat.attr("first_window")},
      windows{flat.attr("windows")}, strides{flat.attr("strides")}, shifts{flat.attr("shifts")},
      credits{flat.attr("credits")}, traits{flat.attr("traits")};
  const int period = first_block.size() - 1, turns = number("turns"),
            first_scratch = number("first_scratch"), fifo_slots = number("fifo_slots"),
            chunks_per_slot = number("chunks_per_slot");

  Rows<Event> events;
  Rows<Transfer> transfers;
  Rows<Value> values;
  Rows<Addend> addends;
  Rows<Cell> cells;
  Rows<Conflict> conflicts;
  Rows<Exposure> exposures;
  Rows<Handover> handovers;

  Rows<Link> links;
  int spare = NONE;
  std::vector<Block> blocks;
  std::vector<Counter> counters;
  std::unordered_map<int, Port> ports;
  std::map<std::pair<int, int>, Barrier> barriers;
  std::vector<int> finished, waiting[PACKET + 1];
  std::vector<Place> places;
  std::deque<int> ready;
};

}  // namespace forestcoll
