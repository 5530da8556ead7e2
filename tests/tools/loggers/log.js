// Logs each line of its input, and says when it has: node log.js PACKAGE DIRECTORY
const { once } = require("events");
const [name, directory] = process.argv.slice(2);

// Each gives a function that logs a line, and one that ends the log.
const loggers = {
  async "winston-daily-rotate-file"(Transport) {
    const { createLogger, format } = require("winston");
    const file = new Transport({ dirname: directory, filename: "app-%DATE%.log", maxSize: "4k", maxFiles: 50 });
    const logger = createLogger({ format: format.printf((entry) => entry.message), transports: [file] });
    await once(file, "new");
    const log = (line) => new Promise((done) => logger.info(line) && setTimeout(done, 1));
    return [log, () => logger.end()];
  },
  async "pino-roll"(build) {
    const stream = await build({ file: `${directory}/app.log`, size: "4k", symlink: true });
    await once(stream, "ready");
    const log = (line) => Promise.all([once(stream, "drain"), stream.write(`${line}\n`)]);
    return [log, () => stream.end()];
  },
  async "rotating-file-stream"({ createStream }) {
    const stream = createStream("app.log", { path: directory, size: "4K" });
    return [(line) => new Promise((done) => stream.write(`${line}\n`, done)), () => stream.end()];
  },
};

loggers[name](require(name)).then(async ([log, end]) => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    await log(line);
    console.log("logged");
  }
  end();
});
