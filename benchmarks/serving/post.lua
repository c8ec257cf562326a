-- wrk script. Each request takes the next of several bodies and has a new trace id, as behind a tracing proxy.
-- Arguments: the file of bodies, their media type, and the length of a reply that was checked, or 0 for any length.
local ffi = require("ffi")
local threads, requests, sent = {}, {}, 0
local TRACE = "traceparent: 00-%016x%016x-%016x-01"

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  local file, media_type = io.open(arguments[1], "rb"), arguments[2]
  local accept = media_type == "application/x-npy" and media_type or "*/*"
  local start = string.format("POST %s HTTP/1.1\r\nHost: %s\r\n", wrk.path, wrk.headers["Host"])
  for length in file:lines() do -- in the file, each body follows a line that gives its length
    local head = string.format(
      "%s%s\r\nContent-Type: %s\r\nAccept: %s\r\nContent-Length: %s\r\n\r\n",
      start, TRACE:format(0, 0, 0), media_type, accept, length)
    table.insert(requests, head .. file:read(tonumber(length)))
  end
  trace_offset, expected, wrong = #start, tonumber(arguments[3]), 0
end

-- The trace id is overwritten in place. Building a new request of 800 kB would take longer than answering it.
function request()
  sent = sent + 1
  local text, trace = requests[sent % #requests + 1], TRACE:format(os.time(), sent, sent)
  ffi.copy(ffi.cast("char *", text) + trace_offset, trace, #trace)
  return text
end

-- The numbers in a JSON reply are written with more digits for one row than for another.
function response(status, headers, body)
  if status ~= 200 or (expected > 0 and math.abs(#body - expected) > 0.25 * expected) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format('{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failed": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed))
end
