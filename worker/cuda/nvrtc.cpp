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
#include "gpuherd/worker/cuda/variables.hpp"
#include "gpuherd/worker/includes.hpp"

namespace gpuherd::cuda {
namespace {

// The mangled names of its instantiations spell out the parameters of the entry, and their sizes.
constexpr const char* kSignatureKernel = R"(
template <class> __global__ void gpuherd_signature() {}
template <int> struct gpuherd_bytes;
template <class, class = void> struct gpuherd_pointee { enum { gpuherd_alignment = 0, gpuherd_size = 0 }; };
template <class gpuherd_t> struct gpuherd_pointee<gpuherd_t*, decltype(void(sizeof(gpuherd_t)))> {
  enum { gpuherd_alignment = alignof(gpuherd_t), gpuherd_size = sizeof(gpuherd_t) };
};
template <class> struct gpuherd_sizes { typedef void type; };
template <class... Ts> struct gpuherd_sizes<void (*)(Ts...)> {
  typedef void (*type)(gpuherd_bytes<sizeof(Ts)>*..., gpuherd_bytes<gpuherd_pointee<Ts>::gpuherd_alignment>*...,
                       gpuherd_bytes<gpuherd_pointee<Ts>::gpuherd_size>*...);
};
template <class gpuherd_t, int gpuherd_n = sizeof(gpuherd_t)> struct gpuherd_variable {
  typedef void (*type)(gpuherd_t*, gpuherd_bytes<gpuherd_n>*, gpuherd_bytes<alignof(gpuherd_t)>*);
};
template <class gpuherd_t, decltype(sizeof 0) gpuherd_length, int gpuherd_n>
struct gpuherd_variable<gpuherd_t[gpuherd_length], gpuherd_n> : gpuherd_variable<gpuherd_t, gpuherd_n> {};
)";

constexpr std::size_t kMostAbsentHeaders = 32;

bool is_not_found(const std::string& header, const std::string& log) {
  return log.find(fmt::format("open source file \"{}\"", header)) != std::string::npos;
}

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

// From "gpuherd_bytes<8>*".
std::uint64_t number_in(const std::string& type) {
  return std::stoull(type.substr(type.find('<') + 1));
}

CompiledParameter parameter_spelled(const std::string& spelling, const std::string& bytes,
                                    const std::string& alignment) {
  const std::size_t star = spelling.find('*');
  std::vector<std::string> words = split(spelling.substr(0, star), ' ');
  const bool is_const = std::erase(words, "const") > 0;
  // A pointer to rows is spelled "float (*) [4]".
  std::erase_if(words, [](const std::string& word) {
    return word.empty() || word == "volatile" || word == "(";
  });
  return {.spelling = spelling,
          .type = join(words, " "),
          .is_pointer = star != std::string::npos,
          .is_const = is_const,
          .bytes = number_in(bytes),
          .alignment = number_in(alignment)};
}

CompiledParameter settable_variable(const std::string& name,
                                    const std::vector<std::string>& types) {
  CompiledParameter variable = parameter_spelled(types.at(0), types.at(1), types.at(2));
  if (variable.is_const) fail("the variable \"{}\" is const, and cannot be set", name);
  if (std::ranges::count(variable.spelling, '*') > 1)
    fail("the variable \"{}\" is a pointer, and cannot be set; pass its array as an argument",
         name);
  return variable;
}

void check_variables(CompiledKernel& compiled, const std::vector<UsedVariable>& variables,
                     CutAxis axis) {
  for (const UsedVariable& variable : variables) {
    if (variable.lacks_value &&
        std::ranges::count(compiled.constants, variable.symbol, &CompiledParameter::name) == 0) {
      fail(
          R"(the kernel reads the variable "{0}", which has no value. Give it one among the )"
          R"(kernel's "constants", as in {{"{0}": {{"float32": 2}}}} or {{"{0}": {{"whole": ARRAY}}}})",
          variable.name);
    }
    if (variable.carries_state && axis) {
      fail(
          R"(the kernel's blocks share the variable "{}", so it cannot be split; use "split": false)",
          variable.name);
    }
    compiled.variables.push_back(variable.name);
    if (variable.may_be_written && axis != kFused)
      compiled.written_variables.push_back(variable.name);
  }
}

[[noreturn]] void fail_on_names(const std::string& log, const std::string& entry,
                                const std::vector<Constant>& constants) {
  for (const Constant& constant : constants) {
    const std::string name = constant.name.substr(constant.name.rfind(':') + 1);
    if (log.find('"' + name + '"') != std::string::npos)
      fail("the CUDA source has no __constant__ variable called \"{}\"", constant.name);
  }
  fail("the CUDA source has no single __global__ function called \"{}\"", entry);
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

CompiledKernel Nvrtc::compile(const KernelSource& source, const KernelVariant& variant) const {
  const CutAxis axis = variant.axis;
  std::vector<std::string> absent;
  const auto attempt_with = [&](const std::string& text) {
    if (axis == kFused)
      return attempt({kFusedSymbol, source.cuda}, fused(text, source.entry), variant, absent);
    return attempt(source, axis ? cut_on_axis(text, *axis) : text, variant, absent);
  };
  const std::string whole = with_unfollowed_includes_refused(source.cuda.text, Api::cuda);
  auto result = attempt_with(whole);
  // A whole program also has functions for the host, and the headers that those need.
  const std::string bare = result.index() != 0 ? without_host_code(whole) : "";
  while (result.index() != 0 && bare != whole && absent.size() < kMostAbsentHeaders) {
    result = attempt_with(bare);
    const std::string header =
        result.index() != 0 ? header_to_leave_out(std::get<std::string>(result)) : "";
    if (header.empty() || std::ranges::count(absent, header) > 0) break;
    // It may have defined what the kernel computes with.
    if (includes_in_quotes(whole, header) && is_not_found(header, std::get<std::string>(result)))
      fail("the header \"{}\" is missing; give its folder among the options, as -IFOLDER", header);
    absent.push_back(header);
  }
  if (auto* compiled = std::get_if<CompiledKernel>(&result)) {
    if (axis != kFused) compiled->cut_axis = axis;
    return std::move(*compiled);
  }
  const std::string& log = std::get<std::string>(result);
  // Errors in NVRTC's own map of names are about the entry or a constant, not about the user's
  // file.
  const std::size_t own = log.find("__nv_name_map");
  if (own != std::string::npos && log.find("error") >= own)
    fail_on_names(log.substr(own), source.entry, variant.constants);
  fail("the CUDA kernel does not compile{}:\n{}",
       absent.empty() ? "" : fmt::format(" (taken as empty: {})", join(absent, ", ")),
       trim(log.substr(0, own)));
}

std::variant<CompiledKernel, std::string> Nvrtc::attempt(
    const KernelSource& source, const std::string& text, const KernelVariant& variant,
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
  const auto type_of = [](const Constant& constant) {
    return fmt::format("gpuherd_signature<gpuherd_variable<decltype({})>::type>", constant.name);
  };
  std::vector<std::string> expressions{source.entry, signature, sizes};
  for (const Constant& constant : variant.constants)
    expressions.insert(expressions.end(), {"&" + constant.name, type_of(constant)});
  for (const std::string& expression : expressions)
    nvrtc_->check(nvrtc_->nvrtcAddNameExpression(program, expression.c_str()));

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
  const std::string ptx = nvrtc_->fetch(program, nvrtc_->nvrtcGetPTXSize, nvrtc_->nvrtcGetPTX);
  CompiledKernel compiled{
      .binary = target_.starts_with("sm_")
                    ? nvrtc_->fetch(program, nvrtc_->nvrtcGetCUBINSize, nvrtc_->nvrtcGetCUBIN)
                    : ptx,
      .symbol = lowered(source.entry)};
  const std::vector<std::string> types = parameter_types(lowered(signature));
  const std::vector<std::string> numbers = parameter_types(lowered(sizes));
  for (std::size_t i = 0; i < types.size(); ++i) {
    compiled.parameters.push_back(
        parameter_spelled(types[i], numbers.at(i), numbers.at(types.size() + i)));
    compiled.parameters.back().type_bytes = number_in(numbers.at((2 * types.size()) + i));
  }
  for (const Constant& constant : variant.constants) {
    compiled.constants.push_back(
        settable_variable(constant.name, parameter_types(lowered(type_of(constant)))));
    compiled.constants.back().name = lowered("&" + constant.name);
    compiled.constant_positions.push_back(constant.position);
  }
  check_variables(compiled, variables_used(ptx, compiled.symbol, source.cuda.text), variant.axis);
  return compiled;
}

}  // namespace gpuherd::cuda
