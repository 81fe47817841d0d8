#pragma once

// Whole files and scratch folders. Every failure is a UserError that names the path.

#include <filesystem>
#include <string>
#include <string_view>

namespace thimble {

std::string read_file(const std::filesystem::path& path);

void create_folders_above(const std::filesystem::path& path);

// Creates the folders above it.
void write_file(const std::filesystem::path& path, std::string_view contents);

// ".png" for "IMG.PNG".
std::string lower_case_extension(const std::filesystem::path& path);

// A new empty folder, removed with all that it holds on destruction.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace thimble
