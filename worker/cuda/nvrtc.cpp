#include "gpuherd/worker/cuda/nvrtc.hpp"

#include <cxxabi.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/worker/cuda/device_source.hpp"
#include "gpuherd/worker/cuda/driver.hpp"
#include "gpuherd/worker/cuda/standard_headers.hpp"
#include "gpuherd/worker/cuda/toolkit.hpp"

namespace gpuherd::cuda {
namespace {

// The mangled names of its instantiations spell out the parameters of the entry, and their sizes.
constexpr const char* kSignatureKernel = R"(
template <class> __global__ void gpuherd_signature() {}
template <int> struct gpuherd_bytes;
template <class> struct gpuherd_sizes { typedef void type; };
template <class... Ts> struct gpuherd_sizes<void (*)(Ts...)> { typedef void (*type)(gpuherd_bytes<sizeof(Ts)>*...); };
)";

constexpr std::size_t kMostAbsentHeaders = 32;

// The header that the compiler cannot find, or one of the toolkit's that is for the host. Else
// empty.
std::string header_to_leave_out(const std::string& log) {
  constexpr std::string_view kNotFound = "open source file \"";
  constexpr std::string_view kToolkit = "/include/";
  for (const std::string& line : split(log, '\n')) {
    const auto between = [&](std::string_view before, char after) {
      const std::size_t start = line.rfind(before) + before.size();
      return line.substr(start, line.find(after, start) - start);
    };
    if (line.find(kNotFound) != std::string::npos) return between(kNotFound, '"');
    if (line.find(kToolkit) != std::string::npos &&
        line.find("allowed in JIT mode") != std::string::npos)
      return between(kToolkit, '(');
  }
  return "";
}

// From "void gpuherd_signature<void (*)(float, float const*)>()".
std::vector<std::string> parameter_types(const char* mangled) {
  const std::unique_ptr<char, decltype(&free)> name(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), free);
  std::string_view rest = name ? name.get() : "";
  constexpr std::string_view kOpening = "(*)(";
  const std::size_t start = rest.find(kOpening);
  if (start == std::string_view::npos) fail("the entry is not a __global__ function");
  rest.remove_prefix(start + kOpening.size());

  std::vector<std::string> types(1);
  int depth = 0;
  for (const char letter : rest) {
    if (letter == '(' || letter == '<') ++depth;
    if ((letter == ')' || letter == '>') && --depth < 0) break;
    if (letter == ',' && depth == 0) {
      types.emplace_back();
    } else if (letter != ' ' || !types.back().empty()) {
      types.back() += letter;
    }
  }
  std::erase(types, "");
  return types;
}

}  // namespace

struct Nvrtc::Functions {
  SharedLibrary library = find_nvrtc();
  GPUHERD_CUDA_FUNCTION(nvrtcVersion);
  GPUHERD_CUDA_FUNCTION(nvrtcGetErrorString);
  GPUHERD_CUDA_FUNCTION(nvrtcGetNumSupportedArchs);
  GPUHERD_CUDA_FUNCTION(nvrtcGetSupportedArchs);
  GPUHERD_CUDA_FUNCTION(nvrtcCreateProgram);
  GPUHERD_CUDA_FUNCTION(nvrtcDestroyProgram);
  GPUHERD_CUDA_FUNCTION(nvrtcAddNameExpression);
  GPUHERD_CUDA_FUNCTION(nvrtcCompileProgram);
  GPUHERD_CUDA_FUNCTION(nvrtcGetProgramLogSize);
  GPUHERD_CUDA_FUNCTION(nvrtcGetProgramLog);
  GPUHERD_CUDA_FUNCTION(nvrtcGetLoweredName);
  GPUHERD_CUDA_FUNCTION(nvrtcGetCUBINSize);
  GPUHERD_CUDA_FUNCTION(nvrtcGetCUBIN);
  GPUHERD_CUDA_FUNCTION(nvrtcGetPTXSize);
  GPUHERD_CUDA_FUNCTION(nvrtcGetPTX);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  template <class GetSize, class Get>
  std::string fetch(nvrtcProgram program, GetSize get_size, Get get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }

  [[nodiscard]] std::string folder() const {
    Dl_info info{};
    return dladdr(reinterpret_cast<void*>(nvrtcVersion), &info) != 0 ? parent_of(info.dli_fname)
                                                                     : "";
  }
};

Nvrtc::Nvrtc(int architecture) : nvrtc_(std::make_shared<Functions>()) {
  // NVRTC asks for this library by its name alone, which fails outside the loader's path.
  int major = 0;
  int minor = 0;
  nvrtc_->check(nvrtc_->nvrtcVersion(&major, &minor));
  const SharedLibrary builtins(
      fmt::format("{}/libnvrtc-builtins.so.{}.{}", nvrtc_->folder(), major, minor));

  int count = 0;
  nvrtc_->check(nvrtc_->nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  nvrtc_->check(nvrtc_->nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int candidate) { return candidate > architecture; });
  if (known.empty()) fail("NVRTC {}.{} is too new for this device", major, minor);
  const int best = std::ranges::max(known);
  target_ = fmt::format("{}_{}", best == architecture ? "sm" : "compute", best);
}

std::string Nvrtc::identity() const {
  int major = 0;
  int minor = 0;
  nvrtc_->check(nvrtc_->nvrtcVersion(&major, &minor));
  return fmt::format("NVRTC {}.{} in {} for {}", major, minor, real_path(nvrtc_->folder()),
                     target_);
}

CompiledKernel Nvrtc::compile(const KernelSource& source, CutAxis cut_axis) const {
  std::vector<std::string> absent;
  const auto attempt_with = [&](const std::string& text) {
    if (cut_axis == kFused)
      return attempt({kFusedSymbol, {"", source.cuda.options}}, fused(text, source.entry), absent);
    return attempt(source, cut_axis ? cut_on_axis(text, *cut_axis) : text, absent);
  };
  auto result = attempt_with(source.cuda.text);
  // A whole program also has functions for the host, and the headers that those need.
  const std::string bare = result.index() != 0 ? without_host_code(source.cuda.text) : "";
  while (result.index() != 0 && bare != source.cuda.text && absent.size() < kMostAbsentHeaders) {
    result = attempt_with(bare);
    const std::string header =
        result.index() != 0 ? header_to_leave_out(std::get<std::string>(result)) : "";
    if (header.empty() || std::ranges::count(absent, header) > 0) break;
    absent.push_back(header);
  }
  if (auto* compiled = std::get_if<CompiledKernel>(&result)) {
    compiled->cut_axis = cut_axis;
    return std::move(*compiled);
  }
  const std::string& log = std::get<std::string>(result);
  // Errors in NVRTC's own map of names are about the entry, not about the user's file.
  const std::size_t own = log.find("__nv_name_map");
  if (own != std::string::npos && log.find("error") >= own)
    fail("the CUDA source has no single __global__ function called \"{}\"", source.entry);
  fail("the CUDA kernel does not compile{}:\n{}",
       absent.empty() ? "" : fmt::format(" (taken as empty: {})", join(absent, ", ")),
       trim(log.substr(0, own)));
}

std::variant<CompiledKernel, std::string> Nvrtc::attempt(
    const KernelSource& source, const std::string& text,
    const std::vector<std::string>& absent) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const StandInHeader& header : kStandInHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  for (const std::string& name : absent) names.push_back(name.c_str());
  texts.resize(names.size(), "");
  nvrtcProgram program = nullptr;
  nvrtc_->check(nvrtc_->nvrtcCreateProgram(&program, (text + kSignatureKernel).c_str(), "kernel.cu",
                                           static_cast<int>(texts.size()), texts.data(),
                                           names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc_->nvrtcDestroyProgram)> owner(
      &program, nvrtc_->nvrtcDestroyProgram);
  const std::string signature = fmt::format("gpuherd_signature<decltype(&{})>", source.entry);
  const std::string sizes =
      fmt::format("gpuherd_signature<gpuherd_sizes<decltype(&{})>::type>", source.entry);
  for (const std::string* expression : {&source.entry, &signature, &sizes})
    nvrtc_->check(nvrtc_->nvrtcAddNameExpression(program, expression->c_str()));

  std::vector<std::string> options{"--gpu-architecture=" + target_};
  for (const std::string& folder : include_folders(nvrtc_->folder()))
    options.push_back("-I" + folder);
  options.insert(options.end(), source.cuda.options.begin(), source.cuda.options.end());
  std::vector<const char*> words(options.size());
  std::ranges::transform(options, words.begin(), &std::string::c_str);
  if (nvrtc_->nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data()) !=
      NVRTC_SUCCESS) {
    std::string log =
        nvrtc_->fetch(program, nvrtc_->nvrtcGetProgramLogSize, nvrtc_->nvrtcGetProgramLog);
    std::erase(log, '\0');
    return log;
  }

  const auto lowered = [&](const std::string& expression) {
    const char* name = nullptr;
    nvrtc_->check(nvrtc_->nvrtcGetLoweredName(program, expression.c_str(), &name));
    return name;
  };
  CompiledKernel compiled{
      target_.starts_with("sm_")
          ? nvrtc_->fetch(program, nvrtc_->nvrtcGetCUBINSize, nvrtc_->nvrtcGetCUBIN)
          : nvrtc_->fetch(program, nvrtc_->nvrtcGetPTXSize, nvrtc_->nvrtcGetPTX),
      lowered(source.entry), parameter_types(lowered(signature))};
  // Each is spelled as "gpuherd_bytes<8>*".
  for (const std::string& type : parameter_types(lowered(sizes)))
    compiled.parameter_bytes.push_back(std::stoull(type.substr(type.find('<') + 1)));
  return compiled;
}

}  // namespace gpuherd::cuda
