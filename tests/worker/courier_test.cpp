// A team's exchanges, on devices that are plain memory and whose peers may lie.
#include "gpuherd/worker/steps/courier.hpp"

#include <array>
#include <deque>
#include <future>

#include <gtest/gtest.h>

#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {
namespace {

struct HostMemory final : DeviceMemory, PinnedMemory {
  explicit HostMemory(std::size_t size) : own(size), all(own) {}
  explicit HostMemory(std::span<std::byte> peers) : all(peers) {}
  [[nodiscard]] std::span<std::byte> bytes() const override { return all; }

  std::vector<std::byte> own;
  std::span<std::byte> all;
  bool flips_a_bit = false;
};

const HostMemory& host(const DeviceMemory& memory) {
  return dynamic_cast<const HostMemory&>(memory);
}

class HostStream final : public Stream {
 public:
  void upload(const DeviceMemory& to, std::size_t offset, Bytes from) override {
    copy_bytes(from, host(to).all.subspan(offset));
  }
  void download(std::span<std::byte> to, const DeviceMemory& from, std::size_t offset) override {
    copy_bytes(host(from).all.subspan(offset, to.size()), to);
  }
  void fill(const DeviceMemory& memory, std::size_t offset, std::size_t bytes,
            std::byte value) override {
    std::ranges::fill(host(memory).all.subspan(offset, bytes), value);
  }
  void copy(const DeviceMemory& to, std::size_t to_offset, const DeviceMemory& from,
            std::size_t from_offset, std::size_t bytes) override {
    upload(to, to_offset, host(from).all.subspan(from_offset, bytes));
    if (host(from).flips_a_bit) host(to).all[to_offset + bytes - 1] ^= std::byte{1};
  }
  void launch(const Kernel& /*kernel*/, std::span<const KernelArgument> /*arguments*/,
              const Geometry& /*geometry*/, Interval /*rows*/) override {}
  void wait() override {}
};

class PeerBackend final : public Backend {
 public:
  PeerBackend(const std::deque<HostMemory>& outboxes, bool lies)
      : outboxes_(outboxes), lies_(lies) {}

  std::string export_memory(const DeviceMemory& memory) override {
    const auto own = std::ranges::find(outboxes_, host(memory).all.data(),
                                       [](const HostMemory& each) { return each.all.data(); });
    return std::to_string(own - outboxes_.begin());
  }
  std::unique_ptr<DeviceMemory> import_memory(std::string_view handle) override {
    auto peer = std::make_unique<HostMemory>(outboxes_.at(handle[0] - '0').all);
    peer->flips_a_bit = lies_ && handle == "0";
    return peer;
  }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<HostStream>(); }
  std::unique_ptr<DeviceMemory> allocate(std::size_t bytes, std::size_t /*fence*/) override {
    return std::make_unique<HostMemory>(bytes);
  }
  std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) override {
    return std::make_unique<HostMemory>(bytes);
  }

  [[nodiscard]] HostAccess host_access() const override { return HostAccess::none; }
  [[nodiscard]] bool has_flat_memory() const override { return true; }
  std::string compiler_identity() override { return ""; }
  CompiledKernel compile(const KernelSource& /*source*/, const KernelVariant& /*how*/) override {
    return {};
  }
  std::unique_ptr<Kernel> load(const CompiledKernel& /*kernel*/, std::uint32_t /*block*/) override {
    return nullptr;
  }
  std::unique_ptr<Kernel> load_built_in(const std::string& /*name*/, Dtype /*dtype*/) override {
    return nullptr;
  }
  std::unique_ptr<HostRegistration> register_host(std::span<std::byte> /*bytes*/) override {
    return nullptr;
  }

 private:
  const std::deque<HostMemory>& outboxes_;
  bool lies_;
};

// The first of three sends its bytes to the others. Each says how it went.
std::vector<std::string> broadcast(bool last_path_lies, bool may_copy_directly) {
  constexpr std::size_t kMembers = 3;
  const Interval bytes{0, 1000};
  const Mapping table = Mapping::anonymous(kMembers * kTeamSeatBytes);
  std::deque<HostMemory> outboxes;
  while (outboxes.size() < kMembers) outboxes.emplace_back(Courier::kOutboxBytes);
  const std::atomic<bool> dropped = false;
  const auto take_part = [&](std::size_t me) {
    PeerBackend backend(outboxes, last_path_lies && me == kMembers - 1);
    Team team(table.bytes(), kMembers, me, dropped);
    Mover mover(backend);
    Window window;
    window.place(backend, {{bytes}, bytes.end});
    mover.fill(window.all(), me == 0 ? std::byte{7} : std::byte{0});
    Courier courier(backend, team, mover, outboxes[me], may_copy_directly);
    const Courier::WindowOf own = [&](std::size_t) -> const Window& { return window; };
    courier.exchange({{0, bytes, 0, 0b110}}, own, own, {});
    std::string arrived;
    mover.complete([&] { mover.fetch({window.all()}, arrived); });
    return std::string(arrived == std::string(bytes.end, 7) ? "right" : "wrong") +
           (courier.is_direct() ? ", directly" : "") +
           (courier.has_seen_damage() ? ", warned" : "");
  };
  std::array<std::future<std::string>, kMembers> members;
  for (std::size_t me = 0; me < kMembers; ++me)
    members.at(me) = std::async(std::launch::async, take_part, me);
  return {members[0].get(), members[1].get(), members[2].get()};
}

TEST(Courier, CopiesDirectlyOnlyIfEveryPathDeliversAndTheSettingAllowsIt) {
  using All = std::vector<std::string>;
  EXPECT_EQ(broadcast(false, true), All(3, "right, directly"));
  EXPECT_EQ(broadcast(true, true), All(3, "right, warned"));
  EXPECT_EQ(broadcast(true, false), All(3, "right"));
}

}  // namespace
}  // namespace gpuherd
