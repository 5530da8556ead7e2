// Logs each line of its input, and says when it has: spdlog FILE
#include <iostream>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/spdlog.h>

int main(int, char **arguments)
{
    auto logger = spdlog::rotating_logger_mt("app", arguments[1], 4096, 50);
    logger->set_pattern("%v");
    for (std::string line; std::getline(std::cin, line); std::cout << "logged" << std::endl)
        logger->info(line);
}
