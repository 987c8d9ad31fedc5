// Passes jobs from the clients' threads to the one thread that runs the model, and its events back.
// The lock is only ever held to move data, so the model never waits for a client.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "serve/refusal.h"

namespace logos::serve {

using JobId = int64_t;

/// How soon a thread that waits notices that its client has left, or that the server should stop.
inline constexpr std::chrono::milliseconds kPollInterval{50};

template <class Job, class Event>
class JobQueue {
 public:
  /// One request's jobs. Those that are unfinished when it is destroyed are cancelled.
  class Ticket {
   public:
    /// All the jobs are admitted, or it is a Refusal. Unless it `is_eager`, the client's thread is
    /// woken only at a job's end, which leaves the cores to the model.
    Ticket(JobQueue& queue, std::vector<Job> jobs, bool is_eager)
        : queue_(queue), count_(std::ssize(jobs)), is_eager_(is_eager) {
      const std::lock_guard lock(queue_.mutex_);
      queue_.check_room(count_);
      first_ = queue_.next_id_;
      for (Job& job : jobs) {
        queue_.owners_[queue_.next_id_] = this;
        queue_.news_.arrived.emplace(queue_.next_id_++, std::move(job));
      }
      queue_.has_news_.notify_one();
    }
    ~Ticket() {
      for (int64_t index = 0; index < count_; ++index) cancel(index);
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    /// Waits for events, each with its job's index. It is a Refusal if the client leaves or the
    /// server stops.
    std::vector<std::pair<int64_t, Event>> next(const std::function<bool()>& has_left) {
      while (!has_left()) {
        std::unique_lock lock(queue_.mutex_);
        has_events_.wait_for(lock, kPollInterval, [&] { return is_due_ || queue_.is_closed_; });
        if (std::exchange(is_due_, false)) return std::exchange(events_, {});
        queue_.check_open();
      }
      throw Refusal(Status::BadRequest, "the client has closed its connection");
    }

    void cancel(int64_t index) {
      const std::lock_guard lock(queue_.mutex_);
      const JobId id = first_ + index;
      if (queue_.owners_.erase(id) == 0 || queue_.news_.arrived.erase(id) != 0) return;
      queue_.news_.cancelled.push_back(id);
    }

   private:
    friend JobQueue;

    JobQueue& queue_;
    int64_t count_;
    bool is_eager_;
    JobId first_ = 0;
    bool is_due_ = false;
    std::vector<std::pair<int64_t, Event>> events_;
    std::condition_variable has_events_;
  };

  struct News {
    std::map<JobId, Job> arrived;
    std::vector<JobId> cancelled;
  };

  /// `capacity` counts the jobs that run and those that wait.
  explicit JobQueue(int64_t capacity) : capacity_(capacity) {}

  /// What has happened since the last call. A worker that `is_idle` waits a moment for a job.
  News take(bool is_idle) {
    std::unique_lock lock(mutex_);
    if (is_idle) has_news_.wait_for(lock, kPollInterval, [&] { return !news_.arrived.empty(); });
    return std::exchange(news_, {});
  }

  /// An event for a job that has been cancelled is dropped.
  void deliver(JobId id, Event event, bool is_last) {
    const std::lock_guard lock(mutex_);
    const auto owner = owners_.find(id);
    if (owner == owners_.end()) return;
    Ticket& ticket = *owner->second;
    if (is_last) owners_.erase(owner);
    ticket.events_.emplace_back(id - ticket.first_, std::move(event));
    if (!is_last && !ticket.is_eager_) return;
    ticket.is_due_ = true;
    ticket.has_events_.notify_one();
  }

  int64_t unfinished() const {
    const std::lock_guard lock(mutex_);
    return std::ssize(owners_);
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }

 private:
  void check_open() const {
    if (is_closed_) throw Refusal(Status::Unavailable, "the server is stopping");
  }

  void check_room(int64_t count) const {
    check_open();
    if (std::ssize(owners_) + count <= capacity_) return;
    throw Refusal(Status::TooManyRequests,
                  fmt::format("the queue is full: {} of its {} places are taken; try again later",
                              owners_.size(), capacity_),
                  "queue_full");
  }

  int64_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  News news_;
  std::map<JobId, Ticket*> owners_;  ///< Of the unfinished jobs.
  JobId next_id_ = 0;
  bool is_closed_ = false;
};

}  // namespace logos::serve
