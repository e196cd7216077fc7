#include "server/rpc/admission.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace canopy::server {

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
  if (!lines_.contains(ticket.caller_) && requests_.HasRoom(ticket.caller_)) {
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
  // gRPC may have forgotten the peer of a connection that has closed, so look at them all.
  for (auto peer = by_peer.begin(); peer != by_peer.end(); ++peer) {
    if (std::erase(peer->second, &ticket) == 0) continue;
    if (peer->second.empty()) by_peer.erase(peer);
    if (by_peer.empty()) lines_.erase(line);
    return true;
  }
  return false;
}

void Admission::SetRequestBytes(Ticket& ticket, size_t bytes) {
  std::vector<Ticket*> turns;
  {
    absl::MutexLock lock(mutex_);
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
  const int64_t cutoff = absl::ToUnixNanos(now - patience_);
  absl::MutexLock lock(mutex_);
  for (Ticket* ticket : tickets_) {
    if (ticket->blocked_since_.load(std::memory_order_relaxed) > cutoff) continue;
    const std::string_view caller = ticket->caller_;
    if ((ticket->request_bytes_ > 0 && !lines_.empty() && !requests_.HasRoom(caller)) ||
        (ticket->reply_bytes_ > 0 && !replies_.HasRoom(caller))) {
      ticket->Evict();
    }
  }
}

Admission::Usage Admission::usage() const {
  absl::MutexLock lock(mutex_);
  return {calls_.total(), requests_.total(), replies_.total()};
}

void Admission::Charge(Ticket& ticket, int64_t request_bytes) {
  requests_.Add(ticket.caller_,
                request_bytes - std::exchange(ticket.request_bytes_, request_bytes));
}

std::vector<Admission::Ticket*> Admission::TakeTurns() {
  std::vector<Ticket*> turns;
  while (!lines_.empty()) {
    // If the caller who holds least has no room, nobody has.
    auto line = lines_.begin();
    for (auto other = std::next(line); other != lines_.end(); ++other) {
      if (requests_.held(other->first) < requests_.held(line->first)) line = other;
    }
    if (!requests_.HasRoom(line->first)) break;

    auto& [by_peer, last_peer] = line->second;
    auto peer = by_peer.upper_bound(last_peer);
    if (peer == by_peer.end()) peer = by_peer.begin();
    last_peer = peer->first;
    turns.push_back(peer->second.front());
    peer->second.pop_front();
    if (peer->second.empty()) by_peer.erase(peer);
    if (by_peer.empty()) lines_.erase(line);
    Charge(*turns.back(), kMaxRequestBytes);
  }
  return turns;
}

}  // namespace canopy::server
