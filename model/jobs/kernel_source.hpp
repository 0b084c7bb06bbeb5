#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "gpuherd/common/devices/api.hpp"

namespace gpuherd {

// A built-in kernel's name can stand wherever the id of a KernelSource can.
inline constexpr std::string_view kSquareRoot = "sqrt";

// Of functions and variables, with their namespaces and template arguments.
inline constexpr std::string_view kLettersOfNames =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_:<>, ";

struct KernelCode {
  std::string text;  // with its included files written into it; empty if there is none
  std::vector<std::string> options;

  static auto fields(auto& self) { return std::tie(self.text, self.options); }
};

// A user's kernel as it was at one moment.
struct KernelSource {
  std::string entry;
  KernelCode cuda;
  KernelCode opencl;
  std::uint32_t block = 0;  // threads per block; 0 leaves it to gpuherd

  [[nodiscard]] const KernelCode& code(Api api) const { return api == Api::cuda ? cuda : opencl; }
  // A digest of all members.
  [[nodiscard]] std::string id() const;

  static auto fields(auto& self) {
    return std::tie(self.entry, self.cuda, self.opencl, self.block);
  }
};

// By id.
using KernelSources = std::map<std::string, std::shared_ptr<const KernelSource>>;

struct KernelFiles {
  std::string entry;
  std::string cuda;  // a path, or empty; so is `opencl`
  std::string opencl;
  std::vector<std::string> cuda_options;
  std::vector<std::string> opencl_options;
  std::uint32_t block = 0;
  // The source itself, in place of a path. Its includes are looked for from the current folder.
  std::string cuda_text;
  std::string opencl_text;

  auto operator<=>(const KernelFiles&) const = default;
};

// Relative paths, those of -I options too, start at `folder`.
KernelSource load_kernel(const KernelFiles& files, const std::string& folder = ".");

}  // namespace gpuherd
