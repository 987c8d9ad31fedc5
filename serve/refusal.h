// A request that gets an error in place of an answer.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace logos::serve {

enum class Status : int16_t {
  BadRequest = 400,
  Unauthorized = 401,
  Forbidden = 403,
  NotFound = 404,
  TooLarge = 413,
  TooManyRequests = 429,
  ServerError = 500,
  Unavailable = 503,
};

/// Its message goes to the client. That of any other exception goes only to the server's log.
class Refusal : public std::runtime_error {
 public:
  Refusal(Status status, const std::string& message, std::string code = "",
          std::string parameter = "")
      : std::runtime_error(message),
        status_(status),
        code_(std::move(code)),
        parameter_(std::move(parameter)) {}

  Status status() const { return status_; }

  /// In the shape of OpenAI's errors.
  std::string json() const;

 private:
  Status status_;
  std::string code_;
  std::string parameter_;
};

/// A 400 that reads "'PARAMETER' FAULT".
inline Refusal bad_parameter(const std::string& parameter, const std::string& fault,
                             const std::string& code = "invalid_value") {
  return {Status::BadRequest, "'" + parameter + "' " + fault, code, parameter};
}

}  // namespace logos::serve
