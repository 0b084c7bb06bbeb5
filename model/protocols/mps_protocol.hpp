// What keepers and pools' processes say to a warden, the process that watches one card's MPS
// server.
#pragma once

#include <string>
#include <tuple>

#include "gpuherd/common/wire/channel.hpp"

namespace gpuherd {

// A client has the path of its warden's socket in this.
inline constexpr const char* kWardenVariable = "GPUHERD_MPS";
// The bytes that a keeper has capped a client at. CUDA's own variable may also be its user's.
inline constexpr const char* kMpsCapVariable = "GPUHERD_MPS_CAP";
inline constexpr const char* kMpsControl = "nvidia-cuda-mps-control";
inline constexpr const char* kMpsPipeVariable = "CUDA_MPS_PIPE_DIRECTORY";
inline constexpr const char* kMpsLimitVariable = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";

// A job's warning.
inline std::string without_mps(const std::string& why) {
  return "shares its card in turns, without MPS: " + why;
}

struct WardenRequest {
  // The first four are answered.
  enum class Kind : std::uint8_t {
    join,  // from a keeper, for all processes below it
    check_success,
    check_failure,
    check_kill,   // its command has died of a signal
    terminating,  // that client is about to be ended in the proper way
    not_terminated,
    leave
  };

  Kind kind = Kind::join;
  std::int32_t client = 0;

  static auto fields(auto& self) { return std::tie(self.kind, self.client); }
};

// It also comes unasked, once there is damage.
struct WardenNews {
  std::string pipe_folder;
  std::string problem;      // why there is no server
  std::string damage;       // why no result from the server can be trusted
  std::int32_t warden = 0;  // its pid

  static auto fields(auto& self) {
    return std::tie(self.pipe_folder, self.problem, self.damage, self.warden);
  }
};

// A connection to a warden. Once that is lost, nobody vouches for the server, which counts as
// damage.
class WardenLink {
 public:
  explicit WardenLink(const std::string& socket);

  const WardenNews& ask(WardenRequest::Kind kind);
  void tell(WardenRequest request);
  // Between questions it is readable only for damage.
  [[nodiscard]] int fd() const { return channel_.fd(); }

 private:
  Channel channel_;
  WardenNews news_;
};

}  // namespace gpuherd
