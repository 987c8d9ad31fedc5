#include "runtime/images/image.h"

#include <fmt/format.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <string>

#include "runtime/system/files.h"

// These need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace logos {
namespace {

using namespace std::string_view_literals;

// Both libraries report a fault by longjmp, which runs no destructor. So a decoder keeps all that
// it owns in members, and its `decode` holds nothing else that needs one.

constexpr const char* kCutShort = "the file is cut short";

constexpr size_t kMostFileBytes = size_t{1} << 29U;
constexpr int64_t kLongestSide = 1'000'000;

/// A progressive JPEG usually has about 10 scans. A scan can take a few bytes of the file, and
/// still cost a pass over the whole image.
constexpr int kMostScans = 100;

Image blank_image(int64_t width, int64_t height) {
  if (std::max(width, height) > kLongestSide) {
    throw Error(fmt::format("has {} by {} pixels, and the limit is {} a side; scale it down", width,
                            height, kLongestSide));
  }
  if (width * height <= kMostPixels) return Image({width, height});
  throw Error(fmt::format("has {} by {} pixels, and the limit is {} in all; scale it down", width,
                          height, kMostPixels));
}

class JpegDecoder {
 public:
  JpegDecoder() = default;
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Image decode(std::string_view file, std::string& exif) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    if (setjmp(on_fault_) != 0) {
      throw Error(fmt::format("cannot be read as JPEG: {}",
                              errors_.msg_code == JWRN_JPEG_EOF ? kCutShort : fault_.data()));
    }
    jpeg_create_decompress(&jpeg_);
    progress_.progress_monitor = count_scans;
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    constexpr std::string_view kExif = "Exif\0\0"sv;
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (exif.empty() && data.starts_with(kExif)) exif = data.substr(kExif.size());
    }

    image_ = blank_image(jpeg_.image_width, jpeg_.image_height);
    const bool has_inks = jpeg_.num_components == kInks;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    inks_.resize(image_.size.width * kInks);
    jpeg_start_decompress(&jpeg_);
    for (int64_t y = 0; y < image_.size.height; ++y) {
      uint8_t* row = has_inks ? inks_.data() : image_.pixel(0, y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (has_inks) mix_inks(y);
    }
    return std::move(image_);
  }

 private:
  static constexpr int kInks = 4;

  [[noreturn]] static void fail(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self.fault_.data());
    std::longjmp(self.on_fault_, 1);
  }

  /// After these warnings the library would make up the pixels that it lacks.
  static void warn(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      fail(jpeg);
    }
  }

  static void count_scans(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
    if (self.jpeg_.input_scan_number <= kMostScans) return;
    fmt::format_to_n(self.fault_.data(), self.fault_.size() - 1, "it has more than {} scans",
                     kMostScans);
    std::longjmp(self.on_fault_, 1);
  }

  /// Files hold CMYK inverted, as Adobe's programs write it.
  void mix_inks(int64_t y) {
    for (int64_t x = 0; x < image_.size.width; ++x) {
      const uint8_t* ink = &inks_[x * kInks];
      for (int channel = 0; channel < Image::kChannels; ++channel) {
        image_.pixel(x, y)[channel] = (ink[channel] * ink[kInks - 1] + 127) / 255;
      }
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_fault_{};
  std::array<char, JMSG_LENGTH_MAX> fault_{};
  std::vector<uint8_t> inks_;
  Image image_;
};

class PngDecoder {
 public:
  PngDecoder()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, ignore)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image decode(std::string_view file, std::string& exif) {
    unread_ = file;
    if (setjmp(png_jmpbuf(png_)) != 0) throw Error("cannot be read as PNG: " + fault_);
    png_set_read_fn(png_, this, read);
    // `blank_image` checks the size, with a clearer message than the library's.
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // These chunks are compressed, so each could take megabytes, and none affects the pixels.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0iCCP"), 3);
    png_read_info(png_, info_);
    const size_t most_for_row = 2 * png_get_rowbytes(png_, info_) + kSpareRowBytes;
    image_ = blank_image(png_get_image_width(png_, info_), png_get_image_height(png_, info_));
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < image_.size.height; ++y) {
        allowed_ = most_for_row;
        png_read_row(png_, image_.pixel(0, y), nullptr);
      }
    }
    allowed_ = SIZE_MAX;
    png_read_end(png_, info_);

    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &data) != 0) exif.assign(data, data + size);
    return std::move(image_);
  }

 private:
  /// With the last row, the library inflates all the pixel data that is left over, which can be a
  /// thousand times the file's size. So one row may take only this much more than it should need.
  static constexpr size_t kSpareRowBytes = 1 << 18;

  [[noreturn]] static void fail(png_structp png, const char* message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->fault_ = message;
    png_longjmp(png, 1);
  }

  /// Warnings are about colour profiles and other chunks that do not change the pixels.
  static void ignore(png_structp /*png*/, const char* /*message*/) {}

  static void read(png_structp png, png_bytep into, size_t size) {
    auto& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    if (size > self.unread_.size()) png_error(png, kCutShort);
    if (size > self.allowed_) png_error(png, "it has far more pixel data than its size needs");
    std::memcpy(into, self.unread_.data(), size);
    self.unread_.remove_prefix(size);
    self.allowed_ -= size;
  }

  std::string fault_;
  std::string_view unread_;
  size_t allowed_ = SIZE_MAX;
  png_structp png_;
  png_infop info_;
  Image image_;
};

/// From 1 to 8, or else anything. EXIF is a TIFF directory, and one that is damaged says nothing.
size_t orientation_in(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  constexpr size_t kLongType = 4;
  const auto number = [&](size_t at, size_t bytes) {
    size_t value = 0;
    for (size_t index = 0; index < bytes && at + bytes <= exif.size(); ++index) {
      const size_t place = exif.starts_with("MM") ? index : bytes - 1 - index;
      value = value << 8 | static_cast<uint8_t>(exif[at + place]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t index = 0; index < number(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 1;
}

Image upright(Image stored, size_t orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const auto [width, height] = stored.size;
  const bool transposes = orientation >= 5;
  const bool flips_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image(transposes ? ImageSize{height, width} : stored.size);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      std::copy_n(stored.pixel(flips_x ? width - 1 - x : x, flips_y ? height - 1 - y : y),
                  Image::kChannels, transposes ? image.pixel(y, x) : image.pixel(x, y));
    }
  }
  return image;
}

Image decode(std::string_view file, std::string& exif) {
  if (file.starts_with("\xFF\xD8\xFF")) return JpegDecoder().decode(file, exif);
  if (file.starts_with("\x89PNG")) return PngDecoder().decode(file, exif);
  throw Error("is neither JPEG nor PNG; convert it to one of them");
}

}  // namespace

Image read_image(const std::filesystem::path& path) {
  const std::string file = read_file(path, kMostFileBytes);
  refuse_placeholder(path, file);
  try {
    std::string exif;
    Image stored = decode(file, exif);
    return upright(std::move(stored), orientation_in(exif));
  } catch (const Error& fault) {
    throw file_error(path, fault.message());
  }
}

}  // namespace logos
