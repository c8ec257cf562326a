-- wrk script. Arguments: the body's file, its media type, and the length of a reply that was checked.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  wrk.method = "POST"
  wrk.body = io.open(arguments[1], "rb"):read("*a")
  wrk.headers["Content-Type"] = arguments[2]
  wrk.headers["Accept"] = arguments[2] == "application/x-npy" and arguments[2] or "*/*"
  expected = tonumber(arguments[3])
  wrong = 0
end

-- Without this function, wrk builds its one request only once.
if os.getenv("BODY_A_LINE") == "True" then
  local bodies, sent = {}, 0
  function request()
    if #bodies == 0 then
      for line in wrk.body:gmatch("[^\n]+") do table.insert(bodies, line) end
    end
    sent = sent + 1
    return wrk.format(nil, nil, nil, bodies[sent % #bodies + 1])
  end
end

function response(status, headers, body)
  if status ~= 200 or math.abs(#body - expected) > 0.05 * expected then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format('{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failed": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed))
end
