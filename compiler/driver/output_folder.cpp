#include "compiler/driver/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <set>
#include <sstream>

#include "compiler/data/files.h"
#include "compiler/ir/error.h"

namespace thimble {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagingName = ".thimble-staging";
// Tells the list from another tool's file of that name.
constexpr const char* kListHeading = "# Thimble wrote these files, and may replace or delete them.";

// Holds the folder against other compiles, and clears up after this one however it ends.
class FolderClaim {
 public:
  explicit FolderClaim(fs::path folder) : folder_(std::move(folder)) {
    created_ = fs::create_directories(folder_);
    descriptor_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(descriptor_, LOCK_EX);
  }
  ~FolderClaim() {
    std::error_code ignored;
    fs::remove_all(folder_ / kStagingName, ignored);
    if (created_) rmdir(folder_.c_str());  // only if it is still empty
    close(descriptor_);
  }
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;

 private:
  fs::path folder_;
  bool created_ = false;
  int descriptor_ = -1;
};

// A list that was edited must not lead out of the folder.
bool lies_within(const fs::path& folder, const fs::path& name) {
  return name.is_relative() && name.has_filename() &&
         fs::weakly_canonical((folder / name).parent_path()) / name.filename() ==
             fs::canonical(folder) / name;
}

std::set<std::string> listed_files(const fs::path& folder) {
  if (!fs::is_regular_file(folder / kFileListName)) return {};
  std::set<std::string> names;
  std::istringstream list(read_file(folder / kFileListName));
  if (std::string heading; !std::getline(list, heading) || !heading.starts_with(kListHeading)) {
    return {};
  }
  for (std::string name; std::getline(list, name);) {
    if (name.ends_with('\r')) name.pop_back();
    if (lies_within(folder, name) && !fs::is_directory(folder / name)) names.insert(name);
  }
  return names;
}

void check_nothing_is_lost(const fs::path& folder, const Files& files,
                           const std::set<std::string>& ours) {
  for (const auto& [name, contents] : files) {
    const fs::path path = folder / name;
    const bool is_free = ours.contains(name) || !fs::exists(fs::symlink_status(path)) ||
                         (fs::is_regular_file(path) && read_file(path) == contents);
    if (!is_free || !lies_within(folder, name)) {
      user_error("{} is in the way, and Thimble did not write it; move it, or choose another -o",
                 path.string());
    }
  }
}

struct Move {
  std::string from;
  std::string to;
};

// A child process of its own session does them, so that no kill of this one stops it half way.
// If a move fails, it undoes the others.
void move_all_or_none(const std::vector<Move>& moves, const fs::path& folder) {
  const pid_t child = fork();
  if (child == 0) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    setsid();
    for (size_t done = 0; done < moves.size(); ++done) {
      if (rename(moves[done].from.c_str(), moves[done].to.c_str()) == 0) continue;
      const int reason = errno;
      while (done-- > 0) rename(moves[done].to.c_str(), moves[done].from.c_str());
      _exit(reason);
    }
    _exit(0);
  }
  int reason = errno;
  if (child > 0) {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    reason = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
  }
  if (reason != 0) user_error("cannot update {}: {}", folder.string(), std::strerror(reason));
}

void replace_files(const fs::path& folder, const Files& files) {
  const FolderClaim claim(folder);
  const std::set<std::string> old = listed_files(folder);
  check_nothing_is_lost(folder, files, old);

  const fs::path staging = folder / kStagingName;
  fs::remove_all(staging);  // what a killed compile left
  std::vector<Move> moves;
  for (const std::string& name : old) {
    if (!fs::exists(fs::symlink_status(folder / name))) continue;
    moves.push_back({folder / name, staging / fmt::format("old{}", moves.size())});
  }
  for (const auto& [name, contents] : files) {
    moves.push_back({staging / "new" / name, folder / name});
    write_file(moves.back().from, contents);
  }
  for (const auto& file : files) fs::create_directories((folder / file.first).parent_path());
  move_all_or_none(moves, folder);

  for (const std::string& name : old) {
    fs::path parent = fs::path(name).parent_path();
    while (!parent.empty() && rmdir((folder / parent).c_str()) == 0) parent = parent.parent_path();
  }
}

}  // namespace

void write_output_folder(const fs::path& folder, Files files) {
  std::string& list = files[kFileListName] = fmt::format("{}\n", kListHeading);
  for (const auto& file : files) list += file.first + "\n";
  try {
    replace_files(folder, files);
  } catch (const fs::filesystem_error& error) {
    user_error("cannot write {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace thimble
