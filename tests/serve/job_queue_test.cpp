// `./dev sanitize` also runs this under TSan.
#include "serve/job_queue.h"

#include <doctest/doctest.h>

#include <atomic>
#include <thread>

namespace logos::serve {
namespace {

TEST_CASE("each client gets its own job's events, while others leave") {
  constexpr int kClients = 8;
  constexpr int kJobs = 50;
  using Queue = JobQueue<int, int>;
  Queue queue(kClients);
  std::atomic<int> right = 0;
  std::atomic<int> finished = 0;
  const auto ask = [&](int client) {
    for (int job = client * kJobs; job < (client + 1) * kJobs; ++job) {
      Queue::Ticket ticket(queue, {job}, /*is_eager=*/false);
      if (job % 2 == 0) continue;  // The client leaves without its answer.
      const auto events = ticket.next([] { return false; });
      if (events.size() == 2 && events[0].second == job && events[1].second == -job) ++right;
    }
    ++finished;
  };
  std::vector<std::thread> clients;
  for (int client = 0; client < kClients; ++client) clients.emplace_back(ask, client);
  while (finished < kClients) {
    for (const auto& [id, job] : queue.take(/*is_idle=*/true).arrived) {
      queue.deliver(id, job, /*is_last=*/false);
      queue.deliver(id, -job, /*is_last=*/true);
    }
  }
  for (std::thread& client : clients) client.join();
  CHECK(right == kClients * kJobs / 2);
  CHECK(queue.unfinished() == 0);
}

}  // namespace
}  // namespace logos::serve
