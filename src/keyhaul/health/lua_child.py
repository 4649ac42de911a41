"""The process that runs health checks in Lua: one line of JSON in, and one out, for each.

Every check gets a new Lua state that holds only plain data and the functions listed here. A check that
uses up its processor time ends the process, since no hook can stop a pattern that backtracks.
"""

import importlib
import json
import resource
import signal
import sys
from typing import Any

CPU_SECONDS = 1
LUA_BYTES = 64 * 2**20
_PROCESS_BYTES = 2**30
_LONGEST_TEXT = 1000

# It is given the script, the object and useOpenLibs. It returns an outcome, a status and a message.
_HARNESS = b"""
local text, object, has_libraries, longest = ...
local G, pairs, type, pcall, select, error, tostring = _G, pairs, type, pcall, select, error, tostring
local unpack, next, sub, lower = unpack or table.unpack, next, string.sub, string.lower
local format, gsub = string.format, string.gsub

-- The space keeps the text from being taken for bytecode, which Lua does not verify.
local check, problem = (loadstring or load)(" " .. text, "=script")
if not check then return "invalid", "", sub(problem, 1, longest) end

local kept = {
  _G = G, _VERSION = "Lua 5.1", obj = object, actionParams = {}, unpack = unpack, print = function() end,
  table = table, os = {time = os.time, date = os.date},
}
for name in string.gmatch([[assert error getmetatable ipairs next pairs pcall rawequal rawget rawset select
    setmetatable tonumber tostring type xpcall]], "%a+") do
  kept[name] = G[name]
end
table.getn = function(list) return #list end
string.dump, string.gfind, math.mod = nil, string.gmatch, math.fmod
-- Argo CD formats as Go does, so %s and %v take any value.
string.format = function(pattern, ...)
  local values, count = {...}, select("#", ...)
  for index = 1, count do
    if type(values[index]) ~= "number" then values[index] = tostring(values[index]) end
  end
  return format(gsub(pattern, "%%.", {["%v"] = "%s"}), unpack(values, 1, count))
end
if has_libraries then
  kept.string, kept.math, kept.coroutine = string, math, coroutine
  kept.os.clock, kept.os.difftime = os.clock, os.difftime
else
  debug.setmetatable("", nil)
end
local modules = {os = kept.os, table = table, string = kept.string, math = kept.math}
kept.require = function(name) return modules[name] or error("there is no such module", 2) end
for name in pairs(G) do G[name] = nil end
for name, value in pairs(kept) do G[name] = value end

local function last(succeeded, ...)
  local count = select("#", ...)
  if count == 0 then return succeeded, nil end
  return succeeded, (select(count, ...))
end
local succeeded, result = last(pcall(check))
if not succeeded then
  if result == "not enough memory" then return "greedy", "", "" end
  return "failed", "", type(result) == "string" and sub(result, 1, longest) or ""
end
if result == nil then return "silent", "", "" end
if type(result) ~= "table" then return "misshapen", "", "" end
local fields = {}
for key, value in next, result do
  key = type(key) == "string" and lower(key)
  if key == "status" or key == "message" then
    if type(value) ~= "string" then return "misshapen", "", "" end
    fields[key] = sub(value, 1, longest)
  end
end
if next(result) == nil then return "silent", "", "" end
return "answered", fields.status or "", fields.message or ""
"""


def serve() -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_DATA: _PROCESS_BYTES}
    for kind, most in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    for line in sys.stdin.buffer:
        text, has_libraries, live = json.loads(line)
        question = _for_lua(text), _for_lua(live), has_libraries
        answer = _run("lupa.lua51", *question)
        # Argo CD's Lua is 5.1 with the goto of 5.2.
        if answer[0] == "invalid" and "goto" in text:
            answer = _run("lupa.lua52", *question)
        print(json.dumps(answer), flush=True)


def _run(version: str, text: bytes, live: Any, has_libraries: bool) -> list[str]:
    lupa = importlib.import_module(version)
    state = lupa.LuaRuntime(encoding=None, register_eval=False, register_builtins=False, max_memory=LUA_BYTES)
    try:
        table = state.table_from(live, recursive=True)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        answer = state.execute(_HARNESS, text, table, has_libraries, _LONGEST_TEXT)
        return [each.decode(errors="replace") for each in answer]
    except MemoryError:
        return ["greedy", "", ""]
    finally:
        state = table = None  # closing it runs the script's finalizers, which are timed too
        signal.setitimer(signal.ITIMER_PROF, 0)


def _for_lua(value: Any) -> Any:
    """As in Argo CD, a null leaves no gap in a list."""
    if isinstance(value, dict):
        return {_for_lua(key): _for_lua(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_for_lua(each) for each in value if each is not None]
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, bool) else float(value)
