-- Argo CD's health check for any owner whose status slicekit writes.
local ready
for _, condition in ipairs((obj.status or {}).conditions or {}) do
  if condition.type == "Ready" then
    ready = condition
  end
end

-- A CRD may default the status to a condition that no controller has written.
if ready == nil or ready.observedGeneration == nil then
  return { status = "Progressing", message = "Waiting for a controller to serve it" }
end
if ready.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the controller to see the change" }
end

local message = ready.reason .. ": " .. (ready.message or "")
-- Only backends have a role. One that is Down is no outage while another has the traffic.
if ready.status == "True" and obj.status.role == "Down" and #(obj.status.activeBackends or {}) == 0 then
  return { status = "Degraded", message = "The Service has no address to send to" }
elseif ready.status == "True" then
  return { status = "Healthy", message = message }
elseif ready.reason == "Paused" then
  return { status = "Suspended", message = message }
elseif ready.status == "False" then
  return { status = "Degraded", message = message }
end
return { status = "Progressing", message = message }
