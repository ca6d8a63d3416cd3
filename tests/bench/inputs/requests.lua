-- wrk runs for a fixed time. This ends it after a fixed number of responses instead.
local wanted
local responses, bytes = 0, 0

function init(arguments)
    wanted = tonumber(arguments[1])
end

function response(status, _, body)
    responses = responses + 1
    bytes = bytes + #body
    if status ~= 200 or responses == wanted then
        print(status, responses, bytes)
        os.exit(status == 200 and 0 or 1)
    end
end
