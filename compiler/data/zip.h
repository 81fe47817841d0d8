#pragma once

// Zip archives: .pt2, .npz and firmware packages. Every failure is a UserError that names the file.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct zip;

namespace thimble {

// Not for several threads at once.
class ZipReader {
 public:
  explicit ZipReader(std::filesystem::path path);
  // An archive in memory, which messages call `name`.
  ZipReader(std::filesystem::path name, std::string contents);

  // In the archive's order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  // Unpacked, as the archive declares it. No more is ever read.
  int64_t size(const std::string& name) const;

  // Refuses a member of more than `limit` bytes.
  std::string read(const std::string& name, int64_t limit = int64_t{1} << 29) const;
  // Hands over a member piece by piece.
  void stream(const std::string& name, const std::function<void(std::string_view)>& take) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<zip> archive_;
};

// Members are (name, contents). Equal members give equal bytes, and a failure leaves `path` as it
// was.
void write_zip(const std::filesystem::path& path,
               const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace thimble
