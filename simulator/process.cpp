#include "simulator/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>

#include "compiler/ir/error.h"

namespace thimble {
namespace {

constexpr int kCannotExecute = 127;  // as shells have it
constexpr int kTickMilliseconds = 100;

std::vector<char*> c_strings(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// A program in a process group of its own, so that the programs it starts can be killed with it.
class Child {
 public:
  explicit Child(Command command) {
    Words environment{"TMPDIR=" + command.folder.string()};
    for (char** entry = environ; *entry != nullptr; ++entry) {
      if (!std::string_view(*entry).starts_with("TMPDIR=")) environment.emplace_back(*entry);
    }
    const std::vector<char*> arguments = c_strings(command.words);
    const std::vector<char*> variables = c_strings(environment);
    const pid_t parent = getpid();
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0 || (pid_ = fork()) < 0) {
      user_error("cannot start {}: {}", command.words[0], std::strerror(errno));
    }
    if (pid_ == 0) {
      // The parent may have died before the request to die with it.
      if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
          dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) >= 0 &&
          dup2(ends[1], STDOUT_FILENO) >= 0 && dup2(ends[1], STDERR_FILENO) >= 0 &&
          chdir(command.folder.c_str()) == 0) {
        execvpe(arguments[0], arguments.data(), variables.data());
      }
      _exit(kCannotExecute);
    }
    setpgid(pid_, pid_);  // whichever of the two runs first
    close(ends[1]);
    output_ = ends[0];
  }

  ~Child() {
    if (pid_ > 0) {
      kill(-pid_, SIGKILL);
      wait();
    }
    close(output_);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Waits for at most one tick. False once the program has closed its output.
  bool read_into(std::string& text) const {
    pollfd request{.fd = output_, .events = POLLIN};
    if (poll(&request, 1, kTickMilliseconds) <= 0) return true;
    std::array<char, 1 << 16> piece;
    const ssize_t count = read(output_, piece.data(), piece.size());
    if (count > 0) text.append(piece.data(), count);
    return count != 0;
  }

  double processor_seconds() const {
    clockid_t clock{};
    timespec used{};
    if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &used);
    return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
  }

  int wait() {
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return status;
  }

 private:
  pid_t pid_ = 0;
  int output_ = -1;
};

}  // namespace

Outcome run_process(const Command& command, const std::function<void(double seconds)>& tick) {
  Child child(command);
  Outcome outcome;
  while (child.read_into(outcome.output)) tick(child.processor_seconds());
  const int status = child.wait();
  if (WIFSIGNALED(status)) {
    outcome.output += fmt::format("{}: {}\n", command.words[0], strsignal(WTERMSIG(status)));
  } else if (WEXITSTATUS(status) == kCannotExecute && outcome.output.empty()) {
    user_error("cannot find the program {}; on Debian or Ubuntu: apt install {}", command.words[0],
               command.package);
  }
  outcome.succeeded = status == 0;
  return outcome;
}

}  // namespace thimble
