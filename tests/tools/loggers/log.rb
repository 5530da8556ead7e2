# Logs each line of its input, and says when it has: ruby log.rb FILE
require "logger"

logger = Logger.new(ARGV[0], 50, 4096, formatter: proc { |*, line| line })
$stdout.sync = true
$stdin.each_line do |line|
  logger.info(line)
  puts "logged"
end
logger.close
