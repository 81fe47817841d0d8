#include "simulator/toolchain.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <sstream>

#include "compiler/data/files.h"
#include "compiler/ir/error.h"

namespace thimble {
namespace {

constexpr size_t kLongestDiagnostic = 6000;
constexpr const char* kArmGcc = "arm-none-eabi-gcc";

void append_words(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

bool sets_float_abi(const std::string& flag) { return flag.starts_with("-mfloat-abi="); }

// The program for --cc. A path must hold in the work folder too.
std::string compiler_program(const std::string& choice, bool for_chip) {
  if (choice == "gcc") return for_chip ? kArmGcc : "gcc";
  // On Debian 12, plain `clang` is too old for Helium.
  if (choice == "clang") {
    return first_installed({"clang-19", "clang-20", "clang-21", "clang-22", "clang"})
        .value_or("clang-19");
  }
  const std::filesystem::path path(choice);
  return path.has_parent_path() ? absolute(path).string() : choice;
}

std::string first_line(const std::string& text) {
  return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

Toolchain::Toolchain(std::optional<Platform> platform, SimulatorOptions options,
                     std::filesystem::path work)
    : platform_(platform), options_(std::move(options)), work_(std::move(work)) {
  const auto cpu_flags = [&](std::string_view cpu) {
    Words flags{fmt::format("-mcpu={}", cpu)};
    // Given two float ABIs, GCC links libraries of Arm code, which no Cortex-M can run.
    if (std::ranges::none_of(options_.flags, sets_float_abi)) {
      flags.push_back(fmt::format("-mfloat-abi={}", platform->float_abi));
    }
    return flags;
  };
  compiler_ = gcc_ = {compiler_program(options_.compiler, platform.has_value())};
  if (!platform) return;
  const bool is_clang = compiler_[0] != kArmGcc && identify_as_clang();
  if (is_clang) gcc_ = {kArmGcc};
  append_words(gcc_, cpu_flags(platform->gcc_cpu));
  if (!is_clang) {
    compiler_ = gcc_;
    return;
  }
  // GCC's libraries are linked, and they have small enums.
  append_words(compiler_, {"--target=arm-none-eabi", "-fshort-enums"});
  append_words(compiler_, cpu_flags(platform->cpu));
  append_words(compiler_, library_headers());
}

// By its macros, since a name need not tell.
bool Toolchain::identify_as_clang() const {
  write_file(work_ / "empty.cpp", "");
  const std::string macros = run_compiler(compiler_, {"-dM", "-E", "empty.cpp"});
  if (macros.find("#define __clang__ ") != std::string::npos) return true;
  if (macros.find("#define __ARM_EABI__ ") == std::string::npos ||
      macros.find("#define __linux__ ") != std::string::npos) {
    user_error("--cc {} does not build for {}: give clang, or a GCC for arm-none-eabi",
               options_.compiler, platform_->cpu);
  }
  return false;
}

// Clang has no C or C++ library for bare metal, so it reads those that GCC would.
Words Toolchain::library_headers() const {
  Words flags;
  std::istringstream listing(run_compiler(gcc_, {"-xc++", "-fsyntax-only", "-v", "empty.cpp"}));
  for (std::string line; std::getline(listing, line);) {
    std::error_code ignored;
    const std::filesystem::path folder = line.starts_with(' ') ? first_line(line.substr(1)) : "";
    if (std::filesystem::is_directory(folder, ignored) &&
        !std::filesystem::exists(folder / "arm_acle.h") && folder.filename() != "include-fixed") {
      append_words(flags, {"-isystem", folder.string()});
    }
  }
  return flags;
}

void Toolchain::compile(const std::filesystem::path& source, const Words& flags) {
  Words words{"-c", "-pipe", "-ffunction-sections", "-fdata-sections", "-ffp-contract=off"};
  if (source.extension() == ".cpp") {
    append_words(words, {"-std=c++17", "-fno-exceptions", "-fno-rtti"});
  }
  for (const std::string& flag : options_.flags) {
    const bool is_cxx_standard = flag.starts_with("-std=") && flag.find("++") != std::string::npos;
    if (source.extension() == ".cpp" || !is_cxx_standard) words.push_back(flag);
  }
  append_words(words, flags);
  for (const std::filesystem::path& folder : options_.include_folders) {
    append_words(words, {"-I", std::filesystem::absolute(folder).string()});
  }
  objects_.push_back(fmt::format("{}-{}.o", objects_.size(), source.filename().string()));
  append_words(words, {source.string(), "-o", objects_.back()});
  run_compiler(compiler_, words);
}

void Toolchain::link(const std::string& image) {
  Words words = options_.flags;
  if (platform_ && compiler_ != gcc_) {
    // GCC links, and knows neither clang's flags nor its bitcode.
    if (std::ranges::count(words, "-flto") > 0) {
      Words merge{first_line(run_compiler(compiler_, {"-print-prog-name=ld.lld"})), "-r", "-o",
                  "merged.o"};
      merge.insert(merge.end(), objects_.begin(), objects_.end() - 1);
      run(merge, "lld");
      objects_ = {"merged.o", objects_.back()};
    }
    std::erase_if(words, std::not_fn(sets_float_abi));
  }
  if (platform_) {
    append_words(
        words, {"-nostartfiles", "--specs=nosys.specs", "-T", "firmware.ld", "-Wl,--gc-sections"});
  }
  append_words(words, objects_);
  for (const std::filesystem::path& library : options_.libraries) {
    words.push_back(std::filesystem::absolute(library).string());
  }
  append_words(words, {"-lm", "-o", image});
  run_compiler(platform_ ? gcc_ : compiler_, words);
}

void Toolchain::archive(const std::string& prefix, const std::string& library) {
  if (!platform_) {
    Words words{"ar", "rcs", library};
    append_words(words, objects_);
    run(words, "binutils");
    return;
  }
  // Other linkers lack GCC's helpers, so they are linked in and hidden. No float, enum or wchar_t
  // crosses the API, so the attributes would only have a linker refuse a sound mixture.
  const std::string object = prefix + ".o";
  Words words;
  std::ranges::copy_if(options_.flags, std::back_inserter(words), sets_float_abi);
  append_words(words, objects_);
  append_words(words, {"-r", "-nostdlib", "-Wl,--force-group-allocation", "-lgcc", "-o", object});
  run_compiler(gcc_, words);
  run_binutil("objcopy", {"--wildcard", "--keep-global-symbol", prefix + "_*", "--remove-section",
                          ".ARM.attributes", "--strip-debug", object});
  run_binutil("ar", {"rcsD", library, object});
}

std::string Toolchain::run_binutil(const std::string& tool, const Words& arguments) const {
  // Those in PATH come first: an old GCC's own cannot read code for newer cores.
  const std::string name = "arm-none-eabi-" + tool;
  Words words{first_installed({name}).value_or(
      std::filesystem::path(gcc_[0]).replace_filename(name).string())};
  append_words(words, arguments);
  return run(words, "binutils-arm-none-eabi");
}

std::map<std::string, Section> Toolchain::sections(const std::string& file) const {
  std::map<std::string, Section> found;
  std::istringstream listing(run_binutil("size", {"-A", file}));
  for (std::string line; std::getline(listing, line);) {
    std::string name;
    Section section;
    if (std::istringstream(line) >> name >> section.size >> section.address) found[name] = section;
  }
  return found;
}

std::string Toolchain::build_plugin(const std::string& name) const {
#ifdef _WIN32
  user_error("{} needs a plugin for QEMU, which Thimble cannot build on Windows; use WSL",
             name == "trace_plugin" ? "a profile" : "--check-bounds");
#else
  // QEMU 9.0 refuses the interface's first version, and 9.1 changed a function of the second.
  const std::string banner = run({"qemu-system-arm", "--version"}, "qemu-system-arm");
  std::pair<int, int> release;
  char dot = 0;
  std::istringstream(banner.substr(std::min(banner.find_first_of("0123456789"), banner.size()))) >>
      release.first >> dot >> release.second;
  const int version = release.first < 9 ? 1 : release == std::pair(9, 0) ? 2 : 3;
  Words words{"gcc", "-O2", "-shared", "-fPIC", fmt::format("-DPLUGIN_VERSION={}", version)};
#ifdef __APPLE__
  append_words(words, {"-undefined", "dynamic_lookup"});
#endif
  // A process that runs many firmwares builds it once.
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, std::string> built;
  const std::scoped_lock lock(mutex);
  if (std::string& library = built[{name, version}]; library.empty()) {
    run_compiler(words, {name + ".c", "-o", name + ".so"});
    library = read_file(work_ / (name + ".so"));
  } else {
    write_file(work_ / (name + ".so"), library);
  }
  return fmt::format("./{}.so", name);
#endif
}

std::string Toolchain::run_compiler(Words words, const Words& more) const {
  const std::string package =
      words[0] == kArmGcc ? "gcc-arm-none-eabi libnewlib-arm-none-eabi libstdc++-arm-none-eabi-dev"
      : words[0] == "gcc" ? "g++"
      : words[0].starts_with("clang") ? words[0]
                                      : "";
  append_words(words, more);
  return run(std::move(words), package);
}

std::string Toolchain::run(Words words, const std::string& package) const {
  const Command command{std::move(words), package, work_};
  const Outcome outcome =
      run_process(command, [&](double) { options_.observer.progress("building", 0, 1); });
  if (outcome.succeeded) return outcome.output;
  if (platform_ && outcome.output.find("region `BULK' overflowed") != std::string::npos) {
    user_error(
        "the weights and the arena do not fit the {} MiB that QEMU's {} has{}",
        platform_->machine.bulk_mebibytes, platform_->machine.name,
        platform_->machine.name == "mps3-an547" ? "" : "; the cortex-m55's machine has more");
  }
  for (const char* bank : {"FLASH", "RAM"}) {
    const std::string words = fmt::format("region `{}' overflowed by ", bank);
    if (const size_t at = outcome.output.find(words); at != std::string::npos) {
      user_error("the model and its test firmware are {} too large for the board's {}",
                 first_line(outcome.output.substr(at + words.size())),
                 bank[0] == 'F' ? "flash" : "RAM");
    }
  }
  const bool lacks_file =
      !package.empty() && outcome.output.find("No such file") != std::string::npos;
  user_error(
      "{} failed:\n{}{}", command.words[0], outcome.output.substr(0, kLongestDiagnostic),
      lacks_file ? "If a standard header or library is missing: apt install " + package : "");
}

}  // namespace thimble
