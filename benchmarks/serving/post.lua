-- wrk script. Each request takes the next of several bodies and has a new trace id, as behind a tracing proxy.
-- Arguments: the file of bodies, their media type, and the length of a reply that was checked.
local threads, heads, bodies, sent = {}, {}, {}, 0

function setup(thread)
  table.insert(threads, thread)
end

-- In the file, each body follows a line that gives its length.
local function read_bodies(path)
  local file = io.open(path, "rb")
  for length in file:lines() do
    table.insert(bodies, file:read(tonumber(length)))
  end
end

function init(arguments)
  local media_type = arguments[2]
  local accept = media_type == "application/x-npy" and media_type or "*/*"
  read_bodies(arguments[1])
  for at, body in ipairs(bodies) do
    heads[at] = string.format(
      "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: %s\r\nAccept: %s\r\nContent-Length: %d\r\n",
      wrk.path, wrk.headers["Host"], media_type, accept, #body)
  end
  expected = tonumber(arguments[3])
  wrong = 0
end

function request()
  sent = sent + 1
  local at = sent % #bodies + 1
  local trace = string.format("traceparent: 00-%016x%016x-%016x-01\r\n\r\n", os.time(), sent, sent)
  return heads[at] .. trace .. bodies[at]
end

-- The numbers in a JSON reply are written with more digits for one row than for another.
function response(status, headers, body)
  if status ~= 200 or math.abs(#body - expected) > 0.25 * expected then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format('{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failed": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed))
end
