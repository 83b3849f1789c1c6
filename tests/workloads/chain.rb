# chain.rb MODE: it prints a line, and spends its time in outer, middle and leaf until it is killed.
# With "thread" or "fiber" one of those does that, and with "blocked" leaf sleeps.

def leaf(seed)
  sleep if ARGV[0] == 'blocked'
  round = 0
  seed = (seed * 31 + (round += 1)) % 1_000_003 while round < 20_000 # the hot loop
  seed
end

def middle(seed)
  leaf(seed) + 1 # the call of leaf
end

def outer
  [1, 2].sum { |seed| middle(seed) }
end

def spin
  outer while true
end

puts 'ready'
$stdout.flush
Thread.new { spin }.join if ARGV[0] == 'thread'
Fiber.new { spin }.resume if ARGV[0] == 'fiber'
spin
