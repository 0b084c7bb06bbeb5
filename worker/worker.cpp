#include "gpuherd/worker/worker.hpp"

#include <algorithm>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/topology/topology.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/worker/leased_ring.hpp"

namespace gpuherd {
namespace {

// Drivers' exit handlers can hang after a fault, and the system releases everything anyway.
[[noreturn]] void leave(int status) {
  _exit(status);
}

// Before any thread or pinned memory exists, so that all of them follow.
void move_next_to(const Device& device) {
  if (!device.pci) return;
  try {
    const Topology topology = Topology::of_this_machine();
    const CpuSet allowed = topology.allowed_cpus();
    CpuSet near = topology.cpus_near(device);
    std::erase_if(near, [&](unsigned cpu) { return !allowed.contains(cpu); });
    if (!near.empty() && near != allowed) topology.bind_this_process(near);
  } catch (const Error& error) {
    fmt::print(stderr, "the worker for {} stays unpinned: {}\n", device.id, error.what());
  }
}

class Worker {
 public:
  Worker(Channel& channel, AssignDevice assignment)
      : channel_(channel), assignment_(std::move(assignment)), pulse_(assignment_.hang_timeout) {}

  [[noreturn]] void serve(int pulse_socket) {
    std::thread([this, pulse_socket] {
      pulse_.answer(pulse_socket);
      leave(0);
    }).detach();
    try {
      while (true) {
        while (std::optional<WorkerOrder> order = channel_.next<WorkerOrder>()) {
          std::visit([this](auto& held) { this->handle(held); }, *order);
          send_reports();
        }
        for (auto& [api, engine] : engines_) engine.flush();
        send_reports();
        lease_ ? serve_lease() : void(channel_.fill(Channel::Wait::yes));
      }
    } catch (const Disconnected&) {
      leave(0);
    } catch (const std::exception& error) {
      fmt::print(stderr, "the worker for {} gives up: {}\n", assignment_.device.id, error.what());
      leave(1);
    }
  }

 private:
  static void handle(const AssignDevice& /*order*/) { fail("it was given a second device"); }

  void handle(AddShare& order) {
    objects_[order.share] =
        std::make_shared<SharedObject>(channel_.take_descriptor(), std::move(order.path));
  }

  void handle(const RemoveShare& order) { objects_.erase(order.share); }

  void handle(const DefineKernel& order) {
    sources_[order.source.id()] = std::make_shared<KernelSource>(order.source);
  }

  void handle(const RemoveKernel& order) {
    sources_.erase(order.kernel);
    for (auto& [api, engine] : engines_) engine.forget(order.kernel);
  }

  void handle(const ForgetJob& order) {
    for (auto& [api, engine] : engines_) engine.forget(order.job);
  }

  void handle(RunTile& order) {
    Engine* engine = nullptr;
    try {
      engine = &engine_for(order.api);
    } catch (const Error& error) {
      report({order.tile, TileOutcome::device_error, {}, error.what()});
      return;
    }
    engine->run(std::move(order), objects_, sources_);
  }

  void handle(const BeginLease& order) {
    const Fd memory = channel_.take_descriptor();
    lease_.emplace(order, Ring(memory.get(), channel_.take_descriptor()));
  }

  void handle(AddForm& order) try {
    if (!lease_) return;
    Engine& engine = engine_for(order.api);
    RunTile whole{
        .api = order.api, .count = order.launch.rows(), .launch = std::move(order.launch)};
    lease_->add_form(order.form, engine, engine.bind(std::move(whole), objects_, sources_));
  } catch (const Error&) {
    end_lease(std::current_exception());
  }

  void handle(const EndLease& /*order*/) {
    if (lease_) end_lease();
  }

  // Until more orders have arrived, or the lease has ended.
  void serve_lease() {
    while (true) {
      try {
        if (!lease_->run_batch()) return end_lease();
      } catch (const Error&) {
        return end_lease(std::current_exception());
      }
      if (channel_.fill(Channel::Wait::no)) return;
      if (lease_->await(channel_.fd()) && channel_.fill(Channel::Wait::no)) return;
    }
  }

  void end_lease(const std::exception_ptr& error = {}) {
    report(error ? failure_of(lease_->id(), error) : TileEnded{lease_->id()});
    lease_.reset();
  }

  Engine& engine_for(Api api) {
    if (const auto known = engines_.find(api); known != engines_.end()) return known->second;
    const DeviceView* view = assignment_.device.view_for(api);
    if (view == nullptr) fail("the device has no {} driver", name_of(api));
    const Pulse::Deadline deadline = pulse_.expect_start();
    return engines_
        .try_emplace(api, open_backend(*view), *view, pulse_, assignment_.cache_folder,
                     [this](const TileEnded& result) { report(result); })
        .first->second;
  }

  // The main thread's reports go out together; a lane's go at once.
  void report(const TileEnded& result) {
    const bool fatal =
        result.outcome == TileOutcome::fault || result.outcome == TileOutcome::device_error;
    const std::scoped_lock lock(sending_);
    channel_.queue(result);
    if (fatal || std::this_thread::get_id() != main_thread_) flush_or_leave();
    if (fatal) leave(1);
  }

  void send_reports() {
    const std::scoped_lock lock(sending_);
    flush_or_leave();
  }

  void flush_or_leave() {
    try {
      channel_.flush(Channel::Wait::yes);
    } catch (const Disconnected&) {
      leave(0);
    }
  }

  Channel& channel_;
  std::mutex sending_;
  std::thread::id main_thread_ = std::this_thread::get_id();
  AssignDevice assignment_;
  Pulse pulse_;
  std::map<Api, Engine> engines_;
  SharedObjects objects_;
  KernelSources sources_;
  std::optional<LeasedRing> lease_;
};

}  // namespace

void serve_dispatcher(Fd channel_socket, Fd pulse) {
  Channel channel(std::move(channel_socket));
  AssignDevice assignment = std::get<AssignDevice>(channel.receive<WorkerOrder>());

  move_next_to(assignment.device);
  Worker(channel, std::move(assignment)).serve(pulse.get());
}

}  // namespace gpuherd
