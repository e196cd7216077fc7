#include "server/rpc/admission.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace canopy::server {
namespace {

constexpr size_t kLargeRequestBytes = size_t{1} << 20;

}  // namespace

Admission::Admission(const Limits& limits)
    : patience_(limits.patience),
      calls_(limits.calls),
      requests_(limits.request_bytes),
      replies_(limits.reply_bytes) {}

absl::Status Admission::Enter(Ticket& ticket, std::string_view caller) {
  absl::MutexLock lock(mutex_);
  ABSL_RETURN_IF_ERROR(calls_.Check(caller, "the server"));
  ticket.caller_ = caller;
  calls_.Add(caller, 1);
  tickets_.insert(&ticket);
  return absl::OkStatus();
}

void Admission::Leave(Ticket& ticket) {
  std::vector<Ticket*> turns;
  {
    absl::MutexLock lock(mutex_);
    tickets_.erase(&ticket);
    calls_.Add(ticket.caller_, -1);
    if (ticket.reply_bytes_ > 0) replies_.Add(ticket.caller_, -ticket.reply_bytes_);
    if (ticket.request_bytes_ == 0) return;
    Charge(ticket, 0);
    turns = TakeTurns();
  }
  for (Ticket* next : turns) next->OnTurn();
}

bool Admission::BeginRead(Ticket& ticket) {
  absl::MutexLock lock(mutex_);
  // This passes nobody: a waiting call that could read would have had its turn.
  if (MayRead(ticket.caller_, ticket.peer())) {
    Charge(ticket, kMaxRequestBytes);
    return true;
  }
  lines_[ticket.caller_].by_peer[ticket.peer()].push_back(&ticket);
  return false;
}

bool Admission::StopWaiting(Ticket& ticket) {
  absl::MutexLock lock(mutex_);
  const auto line = lines_.find(ticket.caller_);
  if (line == lines_.end()) return false;
  auto& by_peer = line->second.by_peer;
  const auto peer = by_peer.find(ticket.peer());
  if (peer == by_peer.end() || std::erase(peer->second, &ticket) == 0) return false;
  if (peer->second.empty()) by_peer.erase(peer);
  if (by_peer.empty()) lines_.erase(line);
  return true;
}

void Admission::SetRequestBytes(Ticket& ticket, size_t bytes) {
  std::vector<Ticket*> turns;
  {
    absl::MutexLock lock(mutex_);
    if (bytes > kLargeRequestBytes) heavy_peers_[ticket.peer()] = absl::Now();
    Charge(ticket, bytes <= kFreeBytesPerCall ? 0 : bytes);
    turns = TakeTurns();
  }
  for (Ticket* next : turns) next->OnTurn();
}

bool Admission::ReserveReply(Ticket& ticket, size_t bytes, bool ahead) {
  absl::MutexLock lock(mutex_);
  if (ahead ? replies_.total() >= replies_.limit() / 2 : !replies_.HasRoom(ticket.caller_)) {
    return false;
  }
  ticket.reply_bytes_ += static_cast<int64_t>(bytes);
  replies_.Add(ticket.caller_, bytes);
  return true;
}

void Admission::ReleaseReply(Ticket& ticket, size_t bytes) {
  absl::MutexLock lock(mutex_);
  ticket.reply_bytes_ -= static_cast<int64_t>(bytes);
  replies_.Add(ticket.caller_, -static_cast<int64_t>(bytes));
}

void Admission::EvictStalled(absl::Time now) {
  const absl::Time cutoff = now - patience_;
  std::vector<Ticket*> turns;
  {
    absl::MutexLock lock(mutex_);
    absl::erase_if(heavy_peers_, [&](const auto& peer) { return peer.second < cutoff; });
    turns = TakeTurns();
    for (Ticket* ticket : tickets_) {
      if (ticket->blocked_since_.load() > absl::ToUnixNanos(cutoff)) continue;
      const std::string_view caller = ticket->caller_;
      if ((ticket->request_bytes_ > 0 && !lines_.empty() && !requests_.HasRoom(caller)) ||
          (ticket->reply_bytes_ > 0 && !replies_.HasRoom(caller))) {
        ticket->Evict();
      }
    }
  }
  for (Ticket* next : turns) next->OnTurn();
}

Admission::Usage Admission::usage() const {
  absl::MutexLock lock(mutex_);
  return {calls_.total(), requests_.total(), replies_.total()};
}

void Admission::Charge(Ticket& ticket, int64_t request_bytes) {
  requests_.Add(ticket.caller_,
                request_bytes - std::exchange(ticket.request_bytes_, request_bytes));
}

bool Admission::MayRead(std::string_view caller, std::string_view peer) const {
  if (!requests_.HasRoom(caller)) return false;
  // A caller alone has six eighths.
  return heavy_peers_.empty() || requests_.held(caller) < requests_.limit() / 8 * 5 ||
         !heavy_peers_.contains(peer);
}

Admission::Line::Peers::iterator Admission::NextPeer(std::string_view caller, Line& line) const {
  if (!requests_.HasRoom(caller)) return line.by_peer.end();
  auto peer = line.by_peer.upper_bound(line.last_peer);
  for (size_t tried = 0; tried < line.by_peer.size(); ++tried, ++peer) {
    if (peer == line.by_peer.end()) peer = line.by_peer.begin();
    if (MayRead(caller, peer->first)) return peer;
  }
  return line.by_peer.end();
}

std::vector<Admission::Ticket*> Admission::TakeTurns() {
  std::vector<Ticket*> turns;
  while (true) {
    // Of the callers who may read, the one who holds least.
    auto line = lines_.end();
    Line::Peers::iterator peer;
    for (auto other = lines_.begin(); other != lines_.end(); ++other) {
      if (line != lines_.end() && requests_.held(other->first) >= requests_.held(line->first)) {
        continue;
      }
      const auto next = NextPeer(other->first, other->second);
      if (next == other->second.by_peer.end()) continue;
      line = other;
      peer = next;
    }
    if (line == lines_.end()) return turns;

    auto& [by_peer, last_peer] = line->second;
    last_peer = peer->first;
    turns.push_back(peer->second.front());
    peer->second.pop_front();
    if (peer->second.empty()) by_peer.erase(peer);
    if (by_peer.empty()) lines_.erase(line);
    Charge(*turns.back(), kMaxRequestBytes);
  }
}

}  // namespace canopy::server
